#include "harness/protocol/program.h"

#include "harness/protocol/journal.h"
#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

// Both ranks began to load, and rank 1 made a call.
Journal TwoRanksLoading() {
  Journal journal;
  journal.AddStep(0, "load");
  journal.AddStep(1, "load");
  journal.AddCall(1, {"broadcast", "world", {0, 1}, 0, 6, "float32"});
  return journal;
}

TEST(HostedWorld, SortsAJournalByRank) {
  Journal journal = TwoRanksLoading();
  journal.AddReport(1, "loaded", {HoldWhole("w", VectorOf({1}))}, R"({"n": 2})");
  journal.AddFinished(1);
  journal.AddRaised(0, "c10::Error", "no");
  HostedWorld world(2);
  world.Apply({{"event", "over"}, {"end", Evidence::End::kFailed}}, journal.bytes());
  ASSERT_TRUE(world.over());
  const std::vector<RankRecord> ranks = std::move(world).evidence().ranks;
  EXPECT_EQ(ranks[0].error_type + ": " + ranks[0].error_text, "c10::Error: no");
  EXPECT_EQ(ranks[1].ending, Ending::kFinished);
  EXPECT_EQ(Describe(ranks[1].calls.at(0)), "broadcast of 6 float32 from rank 0 among ranks 0-1");
  EXPECT_EQ(ranks[1].reports.at("loaded").Find("w")->local, VectorOf({1}));
  EXPECT_EQ(ranks[1].reports.at("loaded").facts().at("n"), 2);
}

TEST(HostedWorld, ADeathIsOneRanksOnlyIfItWasNamed) {
  HostedWorld named(2);
  named.Apply({{"event", "dying"}, {"rank", 1}}, TwoRanksLoading().bytes());
  HostedWorld silent(2);
  for (HostedWorld* world : {&named, &silent}) world->NoteDeath("SIGSEGV");
  const Evidence evidence = std::move(named).evidence();
  EXPECT_EQ(evidence.ranks[0].ending, Ending::kRunning);
  EXPECT_EQ(evidence.ranks[1].ending, Ending::kCrashed);
  EXPECT_EQ(std::move(silent).evidence().ranks[0].ending, Ending::kCrashed);
}

TEST(HostedWorld, SilenceIsATimeOut) {
  EXPECT_EQ(HostedWorld(1).evidence().end, Evidence::End::kTimeout);
}

}  // namespace
}  // namespace shardcheck
