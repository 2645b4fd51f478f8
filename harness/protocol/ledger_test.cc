#include "harness/protocol/ledger.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

std::vector<RankRecord> TwoRanks(const std::vector<Call>& first, const std::vector<Call>& second) {
  return {RankInLoad(first), RankInLoad(second)};
}

TEST(Ledger, TheRankThatIsACallAheadWaitsForTheOther) {
  const Call barrier = CallAmong(2, "barrier");
  const auto ranks = TwoRanks({barrier, barrier}, {barrier});
  EXPECT_EQ(FindUnmatched(ranks, 0).value().absent, Ranks{1});
  EXPECT_FALSE(FindUnmatched(ranks, 1));
}

TEST(Ledger, AnotherOperationRootOrSizeCannotMeet) {
  for (const Call& other : {CallAmong(2, "scatter", 0), CallAmong(2, "broadcast", 1),
                            CallAmong(2, "broadcast", 0, 5)}) {
    const auto ranks = TwoRanks({CallAmong(2, "broadcast", 0)}, {other});
    EXPECT_EQ(FindUnmatched(ranks, 0).value().different.at(0).first, 1);
  }
}

TEST(Ledger, AllGathersOfDifferentSizesCannotMeet) {
  const auto ranks =
      TwoRanks({CallAmong(2, "all_gather", -1, 8)}, {CallAmong(2, "all_gather", -1, 0)});
  EXPECT_EQ(FindUnmatched(ranks, 0).value().different.at(0).first, 1);
}

TEST(Ledger, AnAllGatherIntoAListMeetsOneIntoATensor) {
  EXPECT_FALSE(FindUnmatched(
      TwoRanks({CallAmong(2, "all_gather", -1, 8)}, {CallAmong(2, "all_gather", -1, 4)}), 0));
}

TEST(Ledger, ACallOnAnotherGroupIsNoAnswer) {
  Call elsewhere = CallAmong(2, "barrier");
  elsewhere.group = "other";
  EXPECT_TRUE(FindUnmatched(TwoRanks({CallAmong(2, "barrier")}, {elsewhere}), 0));
}

TEST(Ledger, ALaterMatchDoesNotHideAnUnansweredSend) {
  const Call barrier = CallAmong(2, "barrier");
  const auto ranks = TwoRanks({CallAmong(2, "send", 1), barrier}, {barrier});
  EXPECT_EQ(FindUnmatched(ranks, 0).value().call->op, "send");
}

TEST(Ledger, EachSendNeedsItsOwnReceive) {
  const Call send = CallAmong(2, "send", 1);
  EXPECT_FALSE(FindUnmatched(TwoRanks({send}, {CallAmong(2, "recv", 0)}), 0));
  EXPECT_FALSE(FindUnmatched(TwoRanks({send}, {CallAmong(2, "recv")}), 1));
  EXPECT_TRUE(FindUnmatched(TwoRanks({send, send}, {CallAmong(2, "recv", 0)}), 0));
}

}  // namespace
}  // namespace shardcheck
