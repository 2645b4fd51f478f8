#include "harness/judge/tensors.h"

#include "harness/core/tensor/values.h"
#include "harness/judge/wording.h"
#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

// Two ranks that hold their rows of "w" correctly, until a test changes something.
class ShardedVector : public testing::Test {
 protected:
  static Holding Rows(int rank, const Values& values) {
    Holding holding = ParameterOf("w", VectorOf(values));
    holding.shape = {3};
    holding.layout = RowShard(rank, 2);
    return holding;
  }

  Verdict Judge(bool whole = false) const {
    const Report expected({expected_});
    const std::vector<Report> before = {Report({Rows(0, {0, 0})}), Report({Rows(1, {0})})};
    const std::vector<Report> after = {Report({held_[0]}), Report({held_[1]})};
    return JudgeTensors({.report = expected,
                         .tolerances = {{"w", tolerance_}},
                         .step = "load",
                         .whole = whole,
                         .poisoned = poisoned_},
                        {{0, &after[0], was_sharded_ ? &before[0] : nullptr},
                         {1, &after[1], was_sharded_ ? &before[1] : nullptr}});
  }

  // "values: rank 1".
  std::string Blame(bool whole = false) const {
    const Verdict verdict = Judge(whole);
    if (!verdict.found()) return verdict.agrees() ? "agree" : "no verdict";
    return fmt::format("{}: {}", Name(verdict.finding.kind()), Who(verdict.finding.ranks));
  }

  Holding expected_ = ParameterOf("w", VectorOf({1, 2, 3}));
  std::vector<Holding> held_ = {Rows(0, {1, 2}), Rows(1, {3})};
  Tolerance tolerance_;
  bool was_sharded_ = true;
  bool poisoned_ = true;
};

TEST_F(ShardedVector, UnevenShardsAgree) { EXPECT_EQ(Blame(), "agree"); }

TEST_F(ShardedVector, AWrongOffsetIsThatRanksFault) {
  held_[1] = Rows(1, {2});
  EXPECT_EQ(Blame(), "values: rank 1");
  EXPECT_EQ(Judge().finding.keys, Names{"w"});
  EXPECT_EQ(Judge().finding.step, "load");
}

TEST_F(ShardedVector, RightValuesOnAnotherDeviceAreThatRanksFault) {
  for (const char* device : {"cpu", "cuda:0"}) {
    held_[1].away = device;
    EXPECT_EQ(Blame(), "layout: rank 1");
    EXPECT_EQ(Name(Judge().finding.code), "wrong_device");
  }
}

TEST_F(ShardedVector, AWrongValueIsKeptAsAWitness) {
  held_[1] = Rows(1, {2});
  const Finding finding = Judge().finding;
  EXPECT_EQ(Name(finding.code), "wrong_values");
  const auto& witness = std::get<WrongValues>(finding.details.at(0));
  EXPECT_EQ(witness.index, Shape{2});
  EXPECT_EQ(witness.local_index, 0);
  EXPECT_EQ(witness.expected.real(), 3);
  EXPECT_EQ(witness.actual.real(), 2);
}

TEST_F(ShardedVector, EveryReplicaIsChecked) {
  was_sharded_ = false;
  held_ = {expected_, ParameterOf("w", VectorOf({1, 2, 4}))};
  EXPECT_EQ(Blame(), "values: rank 1");
}

TEST_F(ShardedVector, WithoutPoisoningThePoisonsValueIsOwedLikeAnyOther) {
  poisoned_ = false;
  expected_.local = VectorOf({1, 2, kReferencePoison});
  held_[1] = Rows(1, {kRankPoison + 1});
  EXPECT_EQ(Blame(), "values: rank 1");
}

TEST_F(ShardedVector, PoisonMayStayOnlyWhereOneDeviceKeptIt) {
  held_[1] = Rows(1, {kRankPoison + 1});
  EXPECT_EQ(Blame(), "values: rank 1");
  expected_.local = VectorOf({1, 2, kReferencePoison});
  EXPECT_EQ(Blame(), "agree");
  held_[1] = Rows(1, {3});
  EXPECT_EQ(Blame(), "values: rank 1");
}

TEST_F(ShardedVector, ReportsTheShareOfAToleranceUsed) {
  tolerance_.atol = 1;
  held_[1] = Rows(1, {3.5});
  EXPECT_EQ(Blame(), "agree");
  EXPECT_EQ(Judge().tolerance_used, 0.5);
}

TEST_F(ShardedVector, EachFaultHidesTheOnesThatItExplains) {
  held_[1].meta = true;
  EXPECT_EQ(Blame(), "values: rank 1");
  held_[1].dtype = DType::kBFloat16;
  EXPECT_EQ(Blame(), "dtype: rank 1");
  held_[1].shape = {4};
  EXPECT_EQ(Blame(), "shape: rank 1");
  held_[1].key = "v";
  EXPECT_EQ(Blame(), "keys: rank 1");
}

TEST_F(ShardedVector, ALoadThatUnshardsIsWrongThoughItsValuesAreRight) {
  held_ = {expected_, expected_};
  EXPECT_EQ(Blame(), "layout: ranks 0-1");
}

TEST_F(ShardedVector, AFullSaveMayNotReturnShards) {
  EXPECT_EQ(Blame(/*whole=*/true), "layout: ranks 0-1");
}

TEST_F(ShardedVector, AnUnknownLayoutIsNeverAPass) {
  held_[1].layout = UnknownLayout{"sparse"};
  EXPECT_EQ(Judge().outcome, Verdict::Outcome::kInconclusive);
}

TEST(JudgeTensors, NothingToCompareIsNeverAPass) {
  const Report empty;
  EXPECT_EQ(JudgeTensors({empty, {}}, {{0, &empty}}).outcome, Verdict::Outcome::kInconclusive);
}

TEST(ChooseTolerances, OnlyComputedOrNamedTensorsGetOne) {
  const Tensor source = VectorOf({1 + 0x1p-12});
  const Report expected({HoldWhole("cast", VectorOf({1}, DType::kBFloat16)),
                         HoldWhole("computed", VectorOf({2})), HoldWhole("named", source)});
  const Tolerances tolerances =
      ChooseTolerances(expected, {{"cast", source}, {"computed", source}, {"named", source}},
                       {ParseToleranceRule("named=0,1")});
  EXPECT_TRUE(tolerances.at("cast").exact());
  EXPECT_EQ(tolerances.at("computed"), ComputedTolerance(DType::kFloat32));
  EXPECT_EQ(tolerances.at("named"), (Tolerance{0, 1}));
}

}  // namespace
}  // namespace shardcheck
