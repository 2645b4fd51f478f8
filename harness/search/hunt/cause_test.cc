#include "harness/search/hunt/cause.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

Finding RaisedWith(const std::string& text) {
  Finding finding = {
      .code = Code::kRaised, .step = "load", .details = {Whereabouts{.error_text = text}}};
  finding.error_type = "RuntimeError";
  finding.site = "state_dict.py:load";
  return finding;
}

Case HuntedCase(const std::string& shard, const std::string& route,
                const std::map<std::string, std::string>& options = {{"groups", "empty_last"}}) {
  Case test_case = SampleCase("optimizer", shard);
  test_case.route = route;
  test_case.options = options;
  return test_case;
}

Cause CauseOf(const Case& smallest, const std::string& text = "list index out of range") {
  Failure failure = {.drawn = smallest, .smallest = smallest};
  failure.attempt.verdict = Verdict::Of(RaisedWith(text));
  return Cause(failure);
}

TEST(Gist, LeavesOutNamesAndNumbers) {
  EXPECT_EQ(Gist(RaisedWith("Missing key 'a.weight' on rank 0")),
            Gist(RaisedWith("Missing key 'b.bias' on rank 1")));
  EXPECT_NE(Gist(RaisedWith("Errors in loading:\nMissing key 'a'")),
            Gist(RaisedWith("Errors in loading:\nUnexpected key 'a'")));
}

TEST(Gist, KeepsThePrivateEndOfABareKey) {
  EXPECT_EQ(Gist(RaisedWith("'a.weight'")), Gist(RaisedWith("'b.bias'")));
  EXPECT_NE(Gist(RaisedWith("'a.weight'")), Gist(RaisedWith("'a._own'")));
}

TEST(Cause, ExplainsOnlyLikeFindingsOfCasesWithItsTraits) {
  const Cause cause = CauseOf(HuntedCase("fsdp2", "full"));
  const Case richer = HuntedCase("ddp", "full", {{"groups", "empty_last"}, {"scheduler", "yes"}});
  EXPECT_TRUE(cause.MayExplain(richer, RaisedWith("list index out of range")));
  EXPECT_FALSE(cause.MayExplain(richer, RaisedWith("another matter")));
  EXPECT_FALSE(
      cause.MayExplain(HuntedCase("fsdp2", "full", {}), RaisedWith("list index out of range")));
}

TEST(Cause, ForetellsAnotherRecipeOnceThreeHaveShownIt) {
  Cause cause = CauseOf(HuntedCase("fsdp2", "full"));
  const Case untried = HuntedCase("tp", "full");
  EXPECT_TRUE(cause.Foretells(HuntedCase("fsdp2", "full")));
  cause.Absorb(HuntedCase("ddp", "full"));
  EXPECT_FALSE(cause.Foretells(untried));
  cause.Absorb(HuntedCase("fsdp1", "full"));
  EXPECT_TRUE(cause.Foretells(untried));
  EXPECT_FALSE(cause.Foretells(HuntedCase("tp", "sharded")));
  cause.NoteMiss(untried);
  EXPECT_FALSE(cause.Foretells(untried));
}

TEST(Cause, StopsForetellingWhatKeepsPassing) {
  const Case test_case = HuntedCase("fsdp2", "full");
  Cause cause = CauseOf(test_case);
  for (int i = 0; i < 3; ++i) cause.NoteMiss(test_case);
  EXPECT_FALSE(cause.Foretells(test_case));
}

TEST(Cause, TakesAnotherValueOfTheSameChoiceForAVariant) {
  Cause cause = CauseOf(HuntedCase("fsdp2", "full"));
  const Finding finding = RaisedWith("list index out of range");
  EXPECT_FALSE(cause.AbsorbVariant(HuntedCase("fsdp2", "full", {{"scheduler", "yes"}}), finding));
  EXPECT_TRUE(
      cause.AbsorbVariant(HuntedCase("fsdp2", "full", {{"groups", "empty_first"}}), finding));
  EXPECT_EQ(cause.failure().also_with, Features{"groups=empty_first"});
}

TEST(Cause, KeepsOneCaseForEachOtherValueAndNoneForAnotherRecipe) {
  Cause cause = CauseOf(HuntedCase("fsdp2", "full"));
  const Case other_value = HuntedCase("fsdp2", "full", {{"groups", "empty_first"}});
  for (const Case& variant : {HuntedCase("fsdp1", "full"), other_value, other_value})
    cause.Keep(CauseOf(variant).failure());
  ASSERT_EQ(cause.WithOtherValues().size(), 1);
  EXPECT_TRUE(cause.WithOtherValues().front().smallest == other_value);
}

TEST(Cause, IsMutedOnlyIfTheListCoversEveryVariant) {
  const std::vector<KnownBug> known = {
      {.id = "old", .symptoms = {{.kind = Kind::kRaised, .features = {"fsdp1"}}}}};
  Cause cause = CauseOf(HuntedCase("fsdp1", "full"));
  cause.failure().features = {"fsdp1"};
  EXPECT_TRUE(cause.Reported(known).known);
  cause.Keep(CauseOf(HuntedCase("fsdp2", "full")).failure());
  EXPECT_FALSE(cause.Reported(known).known);
  EXPECT_EQ(cause.Reported(known).smallest.shard, "fsdp2");
  EXPECT_EQ(cause.Reported({}).smallest.shard, "fsdp1");
}

TEST(Cause, JoinsTheSameCauseOfAnotherLane) {
  Cause ours = CauseOf(HuntedCase("fsdp2", "full"));
  ours.failure().found_after_seconds = 40;
  Cause theirs = CauseOf(HuntedCase("fsdp2", "full"));
  theirs.failure().found_after_seconds = 10;
  theirs.failure().hits = 4;
  EXPECT_FALSE(ours.AbsorbCause(CauseOf(HuntedCase("fsdp2", "full"), "another matter")));
  EXPECT_TRUE(ours.AbsorbCause(theirs));
  EXPECT_EQ(ours.failure().hits, 5);
  EXPECT_EQ(ours.failure().found_after_seconds, 10);
}

}  // namespace
}  // namespace shardcheck
