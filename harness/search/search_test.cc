#include "harness/search/search.h"

#include <random>

#include "tests/unit/expect.h"
#include "tests/unit/scripted_executor.h"

namespace shardcheck {
namespace {

bool EveryLoad(const ScriptedLoad& /*load*/) { return true; }
bool InUsersModel(const ScriptedLoad& load) { return !load.control; }

class ScriptedSearch : public testing::Test {
 protected:
  using What = Mishap::What;

  const PropertyResult& Explore(const ScriptedExecutor::Script& script, uint64_t seed = 0) {
    executor_.script = script;
    result_ = {};
    Trial trial(executor_, subject_, {});
    const Domain domain = Loads();
    const Domain crowded = domain.Crowded();
    Search(trial, foreknowledge_, progress_, result_)
        .Explore(domain, seed, budget_, nullptr, crowds_ ? &crowded : nullptr);
    return result_;
  }

  Failure OnlyFailure(const ScriptedExecutor::Script& script, uint64_t seed = 0) {
    EXPECT_EQ(Explore(script, seed).failures.size(), 1);
    return result_.failures.at(0);
  }

  Domain Loads() const { return {subject_, FindProperty("load"), {1, 2, 3, 4}}; }

  void List(const std::string& symptom) {
    foreknowledge_.known = ParseKnownBugs(
        "format = 1\n[[bug]]\nid = 'b'\ntitle = 't'\n[[bug.symptom]]\n" + symptom, "bugs.toml");
  }

  ScriptedExecutor executor_;
  Subject subject_ = ScriptedSubject();
  Foreknowledge foreknowledge_;
  bool crowds_ = false;
  SearchBudget budget_ = {.cases = 40};
  Progress progress_ = [](std::string_view) {};
  PropertyResult result_;
};

TEST_F(ScriptedSearch, ACorrectSubjectGetsItsCasesInOneWorldOfEachSize) {
  Explore(executor_.script);
  EXPECT_EQ(result_.tally.compared, 40);
  EXPECT_GT(result_.tally.uneven, 0);
  EXPECT_GT(result_.tally.empty_shard, 0);
  EXPECT_TRUE(result_.failures.empty());
  EXPECT_EQ(executor_.worlds_started, 4);
}

TEST_F(ScriptedSearch, EverySeedShrinksToTheSameSmallestCase) {
  const auto uneven = [](const ScriptedLoad& load) { return load.rows % load.world != 0; };
  for (const uint64_t seed : {0, 1, 2}) {
    const Failure failure = OnlyFailure(OnRanks(What::kDoubles, uneven), seed);
    // One row on two ranks leaves the last rank nothing to get wrong.
    EXPECT_EQ(failure.smallest.world, 2);
    EXPECT_EQ(failure.smallest.model.params.at("rows"), 3);
    EXPECT_TRUE(failure.minimal);
    EXPECT_FALSE(failure.flaky);
    EXPECT_GT(failure.hits, 1);
    EXPECT_THAT(failure.passes_with, testing::Contains("rows=1,2,4,6"));
  }
}

TEST_F(ScriptedSearch, ShrinkingThatRunsOutSaysSo) {
  budget_.shrink.runs_max = 1;
  EXPECT_FALSE(OnlyFailure(OnRanks(What::kRaises, [](const ScriptedLoad& load) {
                 return load.rows > 8;
               })).minimal);
}

TEST_F(ScriptedSearch, WithNoRunsForShrinkingAFailureKeepsItsCase) {
  budget_.shrink.runs_max = 0;
  const Failure failure = OnlyFailure(OnRanks(What::kDoubles, EveryLoad));
  EXPECT_TRUE(failure.smallest == failure.drawn);
  EXPECT_FALSE(failure.minimal);
}

TEST_F(ScriptedSearch, ShrinkingDoesNotSlideIntoAnotherFault) {
  Explore([](const ScriptedLoad& load) {
    return load.on_ranks() ? Mishap{load.rows > 5 ? What::kCrashes : What::kRaises} : Mishap();
  });
  std::map<std::string_view, int> rows;
  for (const Failure& failure : result_.failures)
    rows[Name(failure.code())] = failure.smallest.model.params.at("rows");
  EXPECT_EQ(rows, (decltype(rows){{"crashed", 6}, {"raised", 1}}));
}

TEST_F(ScriptedSearch, AFailureThatComesAndGoesIsFlakyAndBlamedOnNobody) {
  int loads = 0;
  const Failure failure =
      OnlyFailure(OnRanks(What::kRaises, [&](const ScriptedLoad&) { return ++loads % 2 == 0; }));
  EXPECT_EQ(Name(failure.code()), "flaky");
  EXPECT_EQ(failure.blame, Blame::kUnknown);
  EXPECT_TRUE(failure.passes_with.empty());
}

TEST_F(ScriptedSearch, AFailureAtRandomIsFlakyAndShrunkWhateverTheCoinShows) {
  for (int seed = 0; seed < 100; ++seed) {
    executor_.Reset();
    std::mt19937 coin(seed);
    const Failure failure =
        OnlyFailure(OnRanks(What::kDoubles, [&](const ScriptedLoad&) { return coin() % 2 == 0; }));
    ASSERT_TRUE(failure.flaky) << "seed " << seed;
    ASSERT_EQ(failure.smallest.model.params.at("rows"), 1) << "seed " << seed;
  }
}

TEST_F(ScriptedSearch, AFailureThatNeedsEarlierCasesIsReportedWithTheFewest) {
  for (const int needed : {1, 3}) {
    executor_.Reset();
    const Failure failure = OnlyFailure(OnRanks(
        What::kRaises, [=](const ScriptedLoad& load) { return load.earlier_requests >= needed; }));
    EXPECT_EQ(failure.smallest.after.size(), needed);
    EXPECT_EQ(failure.smallest.world, 1);
    EXPECT_EQ(failure.smallest.model.params.at("rows"), 1);
    EXPECT_FALSE(failure.flaky);
  }
}

TEST_F(ScriptedSearch, AFailureThatNoHistoryRepeatsGivesEveryLaterCaseANewWorld) {
  bool failed = false;
  Explore(OnRanks(What::kRaises, [&](const ScriptedLoad& load) {
    return load.earlier_requests > 0 && !std::exchange(failed, true);
  }));
  EXPECT_TRUE(result_.failures.empty());
  EXPECT_THAT(result_.notes, testing::ElementsAre(HasSubstr("passes in new ones")));
  EXPECT_GE(executor_.worlds_started, 40);
}

TEST_F(ScriptedSearch, AFailureOutsideAnExpectedOneIsNeitherMergedNorShrunkIntoIt) {
  foreknowledge_.expected = {{.params = {{"rows", Json::array({1, 2})}}}};
  Explore(OnRanks(What::kRaises, InUsersModel));
  std::set<int> rows;
  for (const Failure& failure : result_.failures)
    rows.insert(failure.smallest.model.params.at("rows").get<int>());
  EXPECT_THAT(rows, testing::ElementsAre(1, 3));
}

TEST_F(ScriptedSearch, TheLastFewCasesRunOnManyRanksAndFillTheLateOnes) {
  crowds_ = true;
  EXPECT_EQ(Explore(executor_.script).tally.by_world.at(kCrowdedWorld), 4);
  EXPECT_EQ(result_.tally.compared, 40);
  const auto crowded = [](const ScriptedLoad& load) { return load.world > 10 && load.rows > 10; };
  EXPECT_EQ(OnlyFailure(OnRanks(What::kRaises, crowded)).smallest.world, kCrowdedWorld);
}

TEST_F(ScriptedSearch, ManyRanksThatGiveNoVerdictAreNotedAndMadeUpFor) {
  crowds_ = true;
  Explore(OnRanks(What::kOutlasts, [](const ScriptedLoad& load) { return load.world > 10; }));
  EXPECT_EQ(result_.tally.compared, 40);
  EXPECT_TRUE(result_.inconclusive.empty());
  EXPECT_THAT(result_.notes, testing::ElementsAre(HasSubstr("did not run on 12 ranks")));
}

TEST_F(ScriptedSearch, ASmallerCaseCountsOnlyIfItFailsInANewWorld) {
  subject_.params = {{"rows", Space(1, 100)}};
  budget_.cases = 1;
  Explore(OnRanks(What::kDoubles, [](const ScriptedLoad& load) {
    return load.rows > 6 || load.earlier_requests > 0;
  }));
  EXPECT_EQ(result_.failures.at(0).smallest.model.params.at("rows"), 7);
}

TEST_F(ScriptedSearch, TheControlDecidesWhoseFaultItIs) {
  EXPECT_EQ(OnlyFailure(OnRanks(What::kRaises, EveryLoad)).blame, Blame::kPyTorch);
  EXPECT_EQ(OnlyFailure(OnRanks(What::kRaises, InUsersModel)).blame, Blame::kSubject);
  const auto control_fails_otherwise = [](const ScriptedLoad& load) {
    return load.on_ranks() ? Mishap{load.control ? What::kCrashes : What::kRaises} : Mishap();
  };
  EXPECT_EQ(OnlyFailure(control_fails_otherwise).blame, Blame::kUnknown);
}

TEST_F(ScriptedSearch, AnOwnLoadIsPyTorchsFaultOnlyOnARouteThatItWasSeenToTake) {
  subject_.loads = {std::string(kOwn)};
  EXPECT_EQ(OnlyFailure(OnRanks(What::kRaises, EveryLoad)).blame, Blame::kUnknown);
  executor_.trace = {.route = {"full"}, .in_call = true};
  const auto on_full = [](const ScriptedLoad& load) { return load.route != "state_dict"; };
  EXPECT_EQ(OnlyFailure(OnRanks(What::kRaises, on_full)).blame, Blame::kPyTorch);
  executor_.trace->in_call = false;
  EXPECT_EQ(OnlyFailure(OnRanks(What::kRaises, on_full)).blame, Blame::kUnknown);
}

TEST_F(ScriptedSearch, WhatAHookChangesAfterTheCallIsNotPyTorchs) {
  subject_.loads = {std::string(kOwn)};
  executor_.trace = {.route = {"full"}, .after = {.held = {"other"}}};
  EXPECT_EQ(OnlyFailure(OnRanks(What::kSkips, EveryLoad)).blame, Blame::kPyTorch);
  executor_.trace->after.held = {"w"};
  EXPECT_EQ(OnlyFailure(OnRanks(What::kSkips, EveryLoad)).blame, Blame::kUnknown);
}

TEST_F(ScriptedSearch, AHookThatIsOnlyTheCallIsNeverCalledTheSubjectsFault) {
  subject_.loads = {std::string(kOwn)};
  executor_.trace = {.route = {"full"}};
  EXPECT_EQ(OnlyFailure(OnRanks(What::kSkips, InUsersModel)).blame, Blame::kSubject);
  executor_.trace->passed_as_given = true;
  EXPECT_EQ(OnlyFailure(OnRanks(What::kSkips, InUsersModel)).blame, Blame::kUnknown);
}

TEST_F(ScriptedSearch, AListedBugThatWasFixedIsAFindingThatSaysSo) {
  List("code = 'never_loaded'");
  foreknowledge_.known[0].fixed_in = "2.6";
  for (const char* older : {"2.5.1", "2.6.0.dev20241101", "2.6.0a0+git1234abc"}) {
    MarkFixed(foreknowledge_.known, older);
    EXPECT_TRUE(Explore(OnRanks(What::kSkips, EveryLoad)).failures.empty()) << older;
  }
  MarkFixed(foreknowledge_.known, "2.6.0+cpu");
  EXPECT_THAT(OnlyFailure(OnRanks(What::kSkips, EveryLoad)).cause, HasSubstr("has returned"));
}

TEST_F(ScriptedSearch, ACaseThatAListedBugCutsShortIsNotCompared) {
  List("code = 'raised'");
  EXPECT_EQ(Explore(OnRanks(What::kRaises, EveryLoad)).tally.compared, 0);
  EXPECT_EQ(result_.not_run.at("cut short by the known bug b"), 1);
}

TEST_F(ScriptedSearch, AListedBugIsMutedOnlyIfItsSymptomFitsAndTheControlShowsIt) {
  const std::vector<std::tuple<std::string, bool (*)(const ScriptedLoad&), bool>> table = {
      {"code = 'never_loaded'", EveryLoad, true},
      {"kind = 'values'\nmessage = 'before the load'", EveryLoad, true},
      {"code = 'never_loaded'", InUsersModel, false},
      {"code = 'wrong_values'", EveryLoad, false},
      {"code = 'never_loaded'\nfeatures = ['tied']", EveryLoad, false}};
  for (const auto& [symptom, when, muted] : table) {
    List(symptom);
    Explore(OnRanks(What::kSkips, when));
    EXPECT_EQ(result_.known.size(), muted ? 1 : 0) << symptom;
    EXPECT_EQ(result_.failures.size(), muted ? 0 : 1) << symptom;
  }
}

TEST_F(ScriptedSearch, AUsersFaultIsFoundBesideAListedOneThatLooksTheSame) {
  List("code = 'raised'\nfeatures = ['route=state_dict']");
  const Failure failure = OnlyFailure(OnRanks(What::kRaises, [](const ScriptedLoad& load) {
    return load.route == "state_dict" || !load.control;
  }));
  EXPECT_EQ(failure.smallest.route, "full");
  EXPECT_EQ(failure.blame, Blame::kSubject);
}

TEST_F(ScriptedSearch, SteersRoundAListedBugThatEndsItsWorld) {
  List("code = 'raised'\nfeatures = ['route=full']");
  Explore(OnRanks(What::kRaises, [](const ScriptedLoad& load) { return load.route == "full"; }));
  EXPECT_EQ(result_.known.at(0).hits, 1);
  EXPECT_GT(result_.not_run.at("steered round the known bug b"), 0);
  EXPECT_EQ(result_.tally.compared, 40);
}

TEST_F(ScriptedSearch, SteersRoundAFindingThatEndsItsWorldButNotRoundASilentOne) {
  const auto on_full = [](const ScriptedLoad& load) { return load.route == "full"; };
  EXPECT_TRUE(
      Explore(OnRanks(What::kCrashes, on_full)).not_run.contains("steered round a finding"));
  EXPECT_TRUE(Explore(OnRanks(What::kDoubles, on_full)).not_run.empty());
}

TEST_F(ScriptedSearch, OneTimeoutEndsTheSearchWithoutAVerdict) {
  Explore(OnRanks(What::kOutlasts, EveryLoad));
  EXPECT_EQ(result_.inconclusive.size(), 1);
  EXPECT_EQ(result_.tally.compared, 0);
}

TEST_F(ScriptedSearch, ASubjectThatFailsOnOneDeviceIsBrokenAndHasNoFinding) {
  Explore([](const ScriptedLoad&) { return Mishap{What::kCrashes}; });
  EXPECT_EQ(result_.broken.size(), 8);
  EXPECT_TRUE(result_.failures.empty());
}

TEST_F(ScriptedSearch, ADomainOfWhichNothingCanRunEndsWithNothingCompared) {
  executor_.lacking = {"fsdp2"};
  EXPECT_EQ(Explore(executor_.script).tally.compared, 0);
  EXPECT_THAT(result_.not_run,
              testing::ElementsAre(testing::Key(HasSubstr("fsdp2 does not work"))));
}

TEST_F(ScriptedSearch, NoTimeStillLeavesOneCase) {
  budget_.duration = Seconds(0);
  EXPECT_EQ(Explore(executor_.script).tally.compared, 1);
}

TEST_F(ScriptedSearch, AReplayTriesUntilItFailsAndDoesNotShrink) {
  int loads = 0;
  executor_.script = OnRanks(What::kDoubles, [&](const ScriptedLoad&) { return ++loads == 3; });
  Trial trial(executor_, subject_, {});
  Search(trial, foreknowledge_, progress_, result_).Replay(Loads(), SampleCase(), 5, nullptr);
  EXPECT_EQ(result_.failures.at(0).smallest, SampleCase());
  EXPECT_EQ(result_.tally.compared, 1);
  EXPECT_EQ(executor_.worlds_started, 3);
}

}  // namespace
}  // namespace shardcheck
