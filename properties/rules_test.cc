#include "properties/rules.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

class Rules : public testing::Test {
 protected:
  std::string RuleFor(const std::string& shard, const std::string& route = "full") const {
    Case test_case = SampleCase("load", shard);
    test_case.route = route;
    const Inventory saved = InventoryOf(saved_.empty() ? model_ : saved_);
    return ExcludingRule({Subject(), test_case, InventoryOf(model_), saved}).value_or("runs");
  }

  std::vector<Holding> model_ = {ParameterOf("a", VectorOf({1})), ParameterOf("b", VectorOf({1}))};
  std::vector<Holding> saved_;
};

TEST_F(Rules, APlainModelRunsUnderEveryRecipe) {
  for (const std::string& recipe : ShardingRecipes()) {
    EXPECT_EQ(RuleFor(recipe) == "runs", recipe != "dtensor_partial") << recipe;
  }
}

TEST_F(Rules, FsdpRefusesAScalarParameterButNotAScalarBuffer) {
  model_[1].shape = {};
  EXPECT_THAT(RuleFor("fsdp2"), HasSubstr("0-d"));
  EXPECT_THAT(RuleFor("fsdp1"), HasSubstr("0-d"));
  EXPECT_EQ(RuleFor("ddp"), "runs");
  model_[1].role = Role::kBuffer;
  EXPECT_EQ(RuleFor("fsdp2"), "runs");
}

TEST_F(Rules, Fsdp1NeedsOriginalParametersToCompileOrToFreezeSome) {
  EXPECT_THAT(RuleFor("compile+fsdp1"), HasSubstr("compile"));
  model_[1].trainable = false;
  EXPECT_THAT(RuleFor("fsdp1"), HasSubstr("frozen"));
  EXPECT_EQ(RuleFor("compile+fsdp1_orig_params"), "runs");
}

TEST_F(Rules, ARuleNamesTheParameterAndTheWayOut) {
  model_[1].shape = {};
  EXPECT_THAT(RuleFor("fsdp2"), HasSubstr("(see 'b'); give it the shape (1,)"));
  model_[1].shape = {1};
  model_[0].trainable = false;
  EXPECT_THAT(RuleFor("fsdp1"), HasSubstr("(see 'a'); use shard=\"fsdp1_orig_params\""));
}

TEST_F(Rules, DdpNeedsSomethingToTrain) {
  model_[0].trainable = model_[1].trainable = false;
  EXPECT_THAT(RuleFor("ddp"), HasSubstr("DDP"));
}

TEST_F(Rules, MixedDTypesExcludeFsdp1AndAreProbedForFsdp2) {
  model_[1].dtype = DType::kBFloat16;
  EXPECT_THAT(RuleFor("fsdp1_orig_params"), HasSubstr("dtype"));
  const Inventory model = InventoryOf(model_);
  EXPECT_EQ(NeededCapabilities({Subject(), SampleCase(), model, model}),
            (Names{"fsdp2", "fsdp2_mixed_dtypes", "collectives:bfloat16"}));
}

TEST_F(Rules, AResizeRunsOnlyOnRoutesThatLetHooksSeeIt) {
  saved_ = {model_[0], ParameterOf("b", VectorOf({1, 2}))};
  EXPECT_NE(RuleFor("fsdp2", "full"), "runs");
  EXPECT_NE(RuleFor("fsdp1", "sharded"), "runs");
  for (const char* route : {"own", "state_dict", "sharded"})
    EXPECT_EQ(RuleFor("fsdp2", route), "runs");
}

}  // namespace
}  // namespace shardcheck
