#include "examples/decoder/decoder.h"

#include <gmock/gmock.h>

#include "harness/libtorch/reference/test_goldens.h"
#include "shardcheck/gtest_subject.h"
#include "shardcheck/gtest_world.h"
#include "shardcheck/matchers.h"
#include "shardcheck/sharding.h"

namespace example {
namespace {

using shardcheck::CheckFinding;
using shardcheck::CheckResult;
using shardcheck::Context;
using shardcheck::GoldenCase;
using testing::ElementsAre;
using testing::HasSubstr;

Decoder Loaded(const GoldenCase& golden, const shardcheck::StateDict& checkpoint,
               const Context& context) {
  const auto size = [&](const char* name) { return golden.Fact<int64_t>(name); };
  Decoder decoder({size("vocab"), size("width"), size("kv_heads"), size("group"), size("head_dim"),
                   size("hidden")},
                  at::kFloat, context);
  decoder.Load(checkpoint);
  return decoder;
}

auto IsPythonsOutput(const GoldenCase& golden) {
  const nlohmann::json& tolerance = golden.facts.at("tolerance");
  return shardcheck::TensorNear(golden.Tensor("output"),
                                {tolerance.at("rtol"), tolerance.at("atol")});
}

TEST(Decoder, HoldsAndComputesWhatPythonDoes) {
  const std::vector<GoldenCase>& goldens = shardcheck::GoldenCases("decoder");
  shardcheck::OnRanks([&](const Context& context) {
    for (const GoldenCase& golden : goldens) {
      const shardcheck::StateDict checkpoint = shardcheck::Under(golden.tensors, "checkpoint");
      const Decoder decoder = Loaded(golden, checkpoint, context);
      for (const auto& [key, part] : decoder.State()) {
        EXPECT_THAT(part, shardcheck::TensorEq(checkpoint.at(key))) << golden.name << " " << key;
      }
      EXPECT_THAT(decoder.Forward(golden.Tensor("tokens")), IsPythonsOutput(golden)) << golden.name;
    }
  });
}

TEST(Decoder, ItsPartsGatherIntoTheCheckpoint) {
  const GoldenCase& golden = shardcheck::GoldenCases("decoder").front();
  const shardcheck::StateDict checkpoint = shardcheck::Under(golden.tensors, "checkpoint");
  shardcheck::OnRanks([&](const Context& context) {
    EXPECT_THAT(Gather(context, Loaded(golden, checkpoint, context).State()),
                shardcheck::StateEq(checkpoint));
  });
}

TEST(Decoder, TheOutputsToleranceCatchesSwappedGateAndUp) {
  const GoldenCase& golden = shardcheck::GoldenCases("decoder").front();
  shardcheck::StateDict swapped = shardcheck::Under(golden.tensors, "checkpoint");
  swapped["gate_up.weight"] = swapped["gate_up.weight"].roll(golden.Fact<int64_t>("hidden"), 0);
  shardcheck::OnRanks(1, [&](const Context& context) {
    EXPECT_THAT(Loaded(golden, swapped, context).Forward(golden.Tensor("tokens")),
                testing::Not(IsPythonsOutput(golden)));
  });
}

TEST(Decoder, LoadsEveryDrawnCheckpoint) {
  const CheckResult result = shardcheck::CheckOnRanks("decoder");
  EXPECT_EQ(result.exit_code, 0) << result.problems;
  EXPECT_EQ(result.by_world.size(), shardcheck::SelectedRanks().worlds.size());
  if (shardcheck::SelectedRanks().worlds.back() == 1) return;
  EXPECT_GT(result.uneven, 0);
  EXPECT_GT(result.empty_shard, 0);
}

TEST(Decoder, AgreesWithTheGoldensOfItsPythonTwin) {
  const std::string goldens = shardcheck::ReferenceGoldenFolder().parent_path();
  EXPECT_TRUE(shardcheck::SubjectAgrees("decoder", {.golden_dir = goldens}));
}

// The one finding of a twin, at its smallest.
CheckFinding FindingOf(const std::string& twin) {
  const shardcheck::ScratchFolder out;
  const CheckResult result = shardcheck::CheckOnRanks(twin, {.cases = 30, .out = out.path()});
  EXPECT_EQ(result.findings.size(), 1U) << result.problems;
  return result.findings.at(0);
}

class FaultyTwin : public testing::Test {
  void SetUp() override {
    if (shardcheck::SelectedRanks().worlds.back() == 1) GTEST_SKIP() << "one rank splits nothing";
  }
};

TEST_F(FaultyTwin, QkvCutInRankOrderHoldsTheWrongRows) {
  const CheckFinding finding = FindingOf("qkv_cut_in_rank_order");
  EXPECT_EQ(finding.kind, "values");
  EXPECT_THAT(finding.keys, ElementsAre("qkv.weight"));
  EXPECT_THAT(finding.message, testing::ContainsRegex("should hold rows? .*, but holds row"));
}

TEST_F(FaultyTwin, SkippingACollectiveIsBlamedOnTheRankThatSkipped) {
  // NCCL's wait() does not block the host, so there a deadlock is only a time-out.
  if (shardcheck::SelectedRanks().backend == "nccl") GTEST_SKIP() << "NCCL proves no deadlock";
  const CheckFinding finding = FindingOf("skips_a_collective");
  EXPECT_EQ(finding.kind, "hang");
  EXPECT_THAT(finding.ranks, ElementsAre(1));
  EXPECT_THAT(finding.message, HasSubstr("waits in scatter of 8 float32 from rank 0"));
}

// On real ranks this is a race, which may go either way.
TEST(SimulatedFaultyTwin, AReadBeforeWaitAlwaysSeesTheOldValues) {
  const CheckFinding finding = FindingOf("read_before_wait");
  EXPECT_EQ(finding.kind, "values");
  EXPECT_EQ(finding.world, 2);
  EXPECT_THAT(finding.ranks, ElementsAre(1));
  EXPECT_THAT(finding.message, HasSubstr("attention_norm.weight: rank 1 holds zeros"));
}

}  // namespace
}  // namespace example
