#include "harness/search/trial.h"

#include "harness/search/assess.h"
#include "tests/unit/expect.h"
#include "tests/unit/scripted_executor.h"

namespace shardcheck {
namespace {

class ScriptedTrial : public testing::Test {
 protected:
  using What = Mishap::What;

  // "wrong_values", or the outcome if there is no finding.
  std::string Ending(const Mishap& on_ranks, const Mishap& on_one_device = {}) {
    executor_.script = [&](const ScriptedLoad& load) {
      return load.on_ranks() ? on_ranks : on_one_device;
    };
    attempt_ = Trial(executor_, subject_, rules_).Run(SampleCase());
    if (attempt_.verdict.found()) return std::string(Name(attempt_.verdict.finding.code));
    return Names{"agree", "", "broken", "inconclusive", "not run"}.at(
        static_cast<size_t>(attempt_.verdict.outcome));
  }

  ScriptedExecutor executor_;
  Subject subject_ = ScriptedSubject();
  std::vector<ToleranceRule> rules_;
  Attempt attempt_;
};

TEST_F(ScriptedTrial, EachMishapOnRanksHasItsCode) {
  const std::vector<std::pair<What, std::string>> table = {
      {What::kNothing, "agree"},        {What::kSkips, "never_loaded"},
      {What::kDoubles, "wrong_values"}, {What::kRaises, "raised"},
      {What::kCrashes, "crashed"},      {What::kHangs, "deadlock"},
      {What::kOutlasts, "inconclusive"}};
  for (const auto& [what, ending] : table) {
    EXPECT_EQ(Ending({what}), ending);
    EXPECT_EQ(attempt_.verdict.finding.ranks, attempt_.verdict.found() ? Ranks{1} : Ranks{})
        << ending;
  }
}

TEST_F(ScriptedTrial, DoingNothingOnBothSidesIsNoAgreement) {
  EXPECT_EQ(Ending({What::kSkips}, {What::kSkips}), "broken");
}

TEST_F(ScriptedTrial, AValueThatOneDeviceChangesGetsANote) {
  Ending({});
  EXPECT_TRUE(attempt_.verdict.notes.empty());
  Ending({}, {What::kDoubles});
  EXPECT_THAT(attempt_.verdict.notes, testing::Contains(HasSubstr("one device changes 'w'")));
}

TEST_F(ScriptedTrial, RanksMayNotAcceptWhatOneDeviceRefuses) {
  EXPECT_EQ(Ending({}, {What::kRaises}), "accepted");
  EXPECT_EQ(Ending({What::kRaises}, {What::kRaises}), "broken");
}

TEST_F(ScriptedTrial, AUsersToleranceIsAllowed) {
  rules_ = {ParseToleranceRule("w=1,0")};
  EXPECT_EQ(Ending({What::kDoubles}), "agree");
  EXPECT_EQ(attempt_.verdict.tolerance_used, 1);
}

TEST_F(ScriptedTrial, AMissingCapabilityIsNeverAPass) {
  executor_.lacking = {"fsdp2"};
  EXPECT_EQ(Ending({}), "not run");
  EXPECT_EQ(executor_.worlds_started, 0);
}

TEST_F(ScriptedTrial, OnFakeRanksOnlyAnErrorAboutTheMetaDeviceIsExcused) {
  executor_.has_values = false;
  EXPECT_EQ(Ending({What::kRaises, "Cannot copy out of meta tensor"}), "inconclusive");
  EXPECT_EQ(Ending({What::kRaises, "the metadata is missing"}), "raised");
  executor_.has_values = true;
  EXPECT_EQ(Ending({What::kRaises, "Cannot copy out of meta tensor"}), "raised");
}

// Two stages of ranks that each report "state", and a check of the second against the first.
class TwoStages : public testing::Test {
 protected:
  TwoStages() {
    const Steps steps = {ObserveStep("state", true)};
    attempt_.plan.stages = {
        {kReferenceStage, kSingleDevice, {}}, {"first", 2, steps}, {kRanksStage, 2, steps}};
    attempt_.plan.checks = {
        {.form = Check::Form::kUnchanged, .actual = {"state"}, .expected = {"state", "first"}}};
    attempt_.stages.emplace_back();
  }

  bool Judge(double last_ranks_value) {
    Evidence& evidence = attempt_.stages.emplace_back();
    for (const double value : {1.0, last_ranks_value}) {
      evidence.ranks.push_back(
          {.ending = Ending::kFinished,
           .reports = {{"state", Report({ParameterOf("w", VectorOf({value}))})}}});
    }
    const Inventory model = InventoryOf({});
    return Assessment({Subject(), SampleCase(), model, model}, {}, {}, attempt_).JudgeStage();
  }

  Attempt attempt_;
};

TEST_F(TwoStages, RanksAgreeWithEqualRanks) {
  EXPECT_TRUE(Judge(2));
  EXPECT_TRUE(Judge(2));
}

TEST_F(TwoStages, EachRankIsHeldToTheRankOfItsNumber) {
  EXPECT_TRUE(Judge(2));
  EXPECT_FALSE(Judge(1));
  EXPECT_EQ(attempt_.verdict.finding.ranks, Ranks{1});
}

TEST_F(TwoStages, ACheckOfAReportThatNoStepMakesIsRefused) {
  attempt_.plan.Validate();
  attempt_.plan.checks.front().expected.report = "misspelt";
  EXPECT_THROW(attempt_.plan.Validate(), std::logic_error);
}

}  // namespace
}  // namespace shardcheck
