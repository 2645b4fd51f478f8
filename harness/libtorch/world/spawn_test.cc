#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "harness/libtorch/world/test_calls.h"

namespace shardcheck::test {
namespace {

WorldOutcome EndRankOneWith(void (*end)()) {
  return Spawn({.world = 3}, [end](const Context& context) {
    Barrier(context);
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    if (context.rank == 1) end();
    Barrier(context);
  });
}

TEST(Spawn, BlamesTheDeadRankAndNotThePeersThatNotice) {
  const WorldOutcome crashed = EndRankOneWith([] { raise(SIGSEGV); });
  EXPECT_EQ(crashed.message, "rank 1: ended with SIGSEGV after barrier among ranks 0-2");
  EXPECT_THAT(crashed.at_fault, ElementsAre(1));
  EXPECT_EQ(EndRankOneWith([] { raise(SIGKILL); }).ranks[1].error_type, "SIGKILL");
  EXPECT_EQ(EndRankOneWith([] { _exit(0); }).ranks[1].error_type, "exit code 0");
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a rank is left";
}

TEST(Spawn, NamesTheRankThatHangs) {
  const WorldOutcome outcome =
      Spawn({.world = 2, .timeout = std::chrono::seconds(3)}, [](const Context& context) {
        while (context.rank == 1) pause();
        Barrier(context);
      });
  EXPECT_EQ(outcome.end, End::kTimedOut);
  // On a slow enough machine rank 0 has not reached its call either.
  EXPECT_THAT(outcome.at_fault, testing::Contains(1));
  EXPECT_EQ(outcome.ranks[0].ending == RankEnding::kBlocked, !outcome.ranks[0].calls.empty());
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a rank is left";
}

TEST(Spawn, RanksDieWithTheProcessThatStartedThem) {
  const std::string folder = testing::TempDir() + "shardcheck-orphans-" + std::to_string(getpid());
  std::filesystem::create_directory(folder);
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const pid_t supervisor = fork();
  ASSERT_GE(supervisor, 0);
  if (supervisor == 0) {
    setenv("TMPDIR", folder.c_str(), /*replace=*/1);
    Spawn({.world = 2}, [&](const Context&) {
      if (write(ends[1], "x", 1) != 1) return;
      for (;;) pause();
    });
    _exit(0);
  }
  close(ends[1]);
  char started = 0;
  EXPECT_EQ(read(ends[0], &started, 1), 1);
  kill(supervisor, SIGKILL);
  waitpid(supervisor, nullptr, 0);
  // The pipe hangs up once no rank holds it.
  pollfd hang_up{ends[0], 0, 0};
  EXPECT_EQ(poll(&hang_up, 1, 60'000), 1);
  close(ends[0]);
  std::filesystem::remove_all(folder);
}

TEST(Spawn, ARankMaySimulateAWorldAfterItsParentDid) {
  ASSERT_TRUE(Simulate({.world = 2}, Barrier).ok());
  OnRanks(1, [](const Context&) { EXPECT_TRUE(Simulate({.world = 2}, Barrier).ok()); });
}

TEST(Spawn, ABackendThatWillNotStartIsAFailure) {
  setenv("GLOO_SOCKET_IFNAME", "no-such-device", /*replace=*/1);
  const WorldOutcome outcome = Spawn({.world = 2}, Barrier);
  unsetenv("GLOO_SOCKET_IFNAME");
  EXPECT_EQ(outcome.end, End::kFailed);
  EXPECT_THAT(outcome.message, HasSubstr("no-such-device"));
}

}  // namespace
}  // namespace shardcheck::test
