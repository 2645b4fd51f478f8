#include "harness/search/hunt/hunt.h"

#include "tests/unit/expect.h"
#include "tests/unit/scripted_executor.h"

namespace shardcheck {
namespace {

class ScriptedHunt : public testing::Test {
 protected:
  using What = Mishap::What;

  PropertyResult HuntWith(const ScriptedExecutor::Script& script,
                          const std::vector<KnownBug>& known = {}) {
    Subject subject = ScriptedSubject();
    subject.generated = true;
    subject.shards = {"fsdp2", "ddp"};
    executor_.script = script;
    Trial trial(executor_, subject, {});
    const Progress progress = [](std::string_view) {};
    Hunt hunt(trial, {&FindProperty("load")}, {1, 2, 3}, progress,
              [&](const Failure&) { ++announced_; });
    hunt.Run({"load"}, 0, {Clock::now(), duration_, 60});
    return hunt.Results(known).at(0);
  }

  static bool OnFullRoute(const ScriptedLoad& load) { return load.route == "full"; }

  ScriptedExecutor executor_;
  Seconds duration_{3600};
  int announced_ = 0;
};

TEST_F(ScriptedHunt, ComparesAsManyCasesAsItWasAskedFor) {
  const PropertyResult result = HuntWith(executor_.script);
  EXPECT_EQ(result.tally.compared, 60);
  EXPECT_TRUE(result.failures.empty());
}

TEST_F(ScriptedHunt, WithoutTimeStillDrawsOnce) {
  duration_ = Seconds(0);
  const PropertyResult result = HuntWith(executor_.script);
  EXPECT_EQ(result.tally.compared + std::ssize(result.not_run), 1);
}

TEST_F(ScriptedHunt, OneCauseIsAnnouncedOnceAndThenSteeredRound) {
  const PropertyResult result = HuntWith(OnRanks(What::kRaises, OnFullRoute));
  ASSERT_EQ(result.failures.size(), 1);
  const Failure& failure = result.failures.front();
  EXPECT_EQ(announced_, 1);
  EXPECT_EQ(failure.smallest.world, 1);
  EXPECT_EQ(failure.smallest.route, "full");
  EXPECT_TRUE(failure.also_with.contains("shard=ddp"));
  EXPECT_GT(result.not_run.at("steered round a finding"), 0);
}

TEST_F(ScriptedHunt, TwoErrorsFromOnePlaceAreTwoCauses) {
  const PropertyResult result = HuntWith([](const ScriptedLoad& load) {
    if (!load.on_ranks()) return Mishap();
    return Mishap{What::kRaises, OnFullRoute(load) ? "Missing key" : "Unexpected key"};
  });
  EXPECT_EQ(result.failures.size(), 2);
}

TEST_F(ScriptedHunt, AListedCauseIsSetApart) {
  const auto failures_with = [&](Code code) {
    const KnownBug bug = {.id = "b", .symptoms = {{.kind = KindOf(code), .code = code}}};
    const PropertyResult result = HuntWith(OnRanks(What::kSkips, OnFullRoute), {bug});
    EXPECT_EQ(result.failures.size() + result.known.size(), 1);
    return result.failures.size();
  };
  EXPECT_EQ(failures_with(Code::kNeverLoaded), 0);
  EXPECT_EQ(failures_with(Code::kWrongValues), 1);
}

TEST_F(ScriptedHunt, AFailureOfWarmWorldsAloneIsANote) {
  const PropertyResult result = HuntWith(
      OnRanks(What::kDoubles, [](const ScriptedLoad& load) { return load.earlier_requests > 0; }));
  EXPECT_TRUE(result.failures.empty());
  EXPECT_THAT(result.notes, testing::ElementsAre(HasSubstr("passes in new ones")));
}

}  // namespace
}  // namespace shardcheck
