#include "harness/judge/endings.h"

#include "harness/judge/wording.h"
#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

using End = Evidence::End;

RankRecord RankThat(Ending ending, const std::string& error_type = "") {
  RankRecord record = RankInLoad();
  record.ending = ending;
  record.error_type = error_type;
  return record;
}

RankRecord RankRaising() {
  RankRecord record = RankThat(Ending::kRaised, "KeyError");
  record.error_text = "no bias";
  record.stack = {{"/src/model.py", 12, "hook"}, {"/tmp/embedded/shardcheck/ledger.py", 3, "call"}};
  return record;
}

Verdict JudgeRefusalOn(const Evidence& sharded, bool declared) {
  return JudgeRefusal({End::kFailed, {RankRaising()}}, sharded, declared);
}

TEST(JudgeEnding, BlamesTheRankThatRaisedAndNotItsWaitingPeer) {
  const Finding finding =
      JudgeEnding({End::kFailed, {RankInLoad({CallAmong(2, "barrier")}), RankRaising()}}).finding;
  EXPECT_EQ(finding.ranks, Ranks{1});
  EXPECT_EQ(finding.Signature(), "raised|load|KeyError|model.py:hook");
  EXPECT_THAT(Explain(finding).message, HasSubstr("KeyError: no bias"));
}

TEST(JudgeEnding, BlamesTheEarlierOfTwoExceptions) {
  RankRecord early = RankRaising();
  early.step = "shard";
  early.steps_begun = 2;
  EXPECT_EQ(JudgeEnding({End::kFailed, {RankRaising(), early, early}}).finding.ranks,
            (Ranks{1, 2}));
}

TEST(JudgeEnding, ACrashOutranksThePeersExceptions) {
  const Finding finding =
      JudgeEnding({End::kFailed, {RankRaising(), RankThat(Ending::kCrashed, "SIGSEGV")}}).finding;
  EXPECT_EQ(Name(finding.kind()), "crash");
  EXPECT_EQ(finding.ranks, Ranks{1});
  EXPECT_THAT(Explain(finding).message, HasSubstr("SIGSEGV"));
}

TEST(JudgeEnding, ADeadlockIsTheFaultOfTheRankThatNeverCalled) {
  const RankRecord waiting = RankInLoad({CallAmong(3, "all_gather")});
  const Finding finding =
      JudgeEnding({End::kDeadlock, {waiting, RankThat(Ending::kFinished), waiting}}).finding;
  EXPECT_EQ(Name(finding.kind()), "hang");
  EXPECT_EQ(finding.ranks, Ranks{1});
  EXPECT_THAT(Explain(finding).message, HasSubstr("all_gather"));
}

TEST(JudgeEnding, WhenAllCalledTheSmallerSideIsAtFault) {
  const RankRecord usual = RankInLoad({CallAmong(3, "barrier")});
  const RankRecord odd = RankInLoad({CallAmong(3, "all_reduce")});
  EXPECT_EQ(JudgeEnding({End::kDeadlock, {usual, usual, odd}}).finding.ranks, Ranks{2});
}

TEST(JudgeEnding, ATimeoutIsInconclusive) {
  const Evidence evidence = {End::kTimeout, {RankInLoad({CallAmong(2, "barrier")}), RankInLoad()}};
  EXPECT_EQ(JudgeEnding(evidence).outcome, Verdict::Outcome::kInconclusive);
}

TEST(JudgeSingleDevice, AnExceptionIsABrokenSubjectButSlownessIsNot) {
  EXPECT_EQ(JudgeSingleDevice({End::kFailed, {RankRaising()}}).outcome, Verdict::Outcome::kBroken);
  EXPECT_EQ(JudgeSingleDevice({End::kTimeout, {RankInLoad()}}).outcome,
            Verdict::Outcome::kInconclusive);
}

TEST(JudgeRefusal, RefusingEverywhereAgreesOnlyIfDeclared) {
  const Evidence refusing = {End::kFailed, {RankRaising(), RankRaising()}};
  EXPECT_TRUE(JudgeRefusalOn(refusing, true).agrees());
  EXPECT_EQ(JudgeRefusalOn(refusing, false).outcome, Verdict::Outcome::kBroken);
}

TEST(JudgeRefusal, BlamesTheRankThatAccepted) {
  const Finding finding =
      JudgeRefusalOn({End::kFailed, {RankRaising(), RankThat(Ending::kFinished)}}, true).finding;
  EXPECT_EQ(Name(finding.kind()), "accepted");
  EXPECT_EQ(finding.ranks, Ranks{1});
}

TEST(JudgeRefusal, ARefusalThatStrandsAPeerIsAFinding) {
  EXPECT_TRUE(
      JudgeRefusalOn({End::kFailed, {RankRaising(), RankInLoad({CallAmong(2, "barrier")})}}, true)
          .found());
}

TEST(JudgeEnding, AReceiveThatNobodyAnswersIsTheReceiversFault) {
  const RankRecord usual = RankInLoad({CallAmong(3, "barrier")});
  Call receive = CallAmong(3, "recv");
  receive.peer = 0;
  EXPECT_EQ(JudgeEnding({End::kDeadlock, {usual, usual, RankInLoad({receive})}}).finding.ranks,
            Ranks{2});
}

TEST(JudgeEnding, AnExceptionInOurOwnWritingOfValuesIsNoFinding) {
  RankRecord filling = RankRaising();
  filling.step = "fill";
  EXPECT_EQ(JudgeEnding({End::kFailed, {filling}}).outcome, Verdict::Outcome::kInconclusive);
}

}  // namespace
}  // namespace shardcheck
