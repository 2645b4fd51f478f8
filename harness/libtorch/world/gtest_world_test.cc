#include <gtest/gtest-spi.h>

#include <cstdio>
#include <filesystem>

#include "harness/libtorch/world/test_calls.h"

namespace shardcheck::test {
namespace {

// The one failure that OnRanks reports on this thread, when the last rank does `fail`.
std::string FailureOfLastRank(const std::function<void()>& fail) {
  const int world = std::min(3, SelectedRanks().world_max);
  testing::TestPartResultArray results;
  {
    const testing::ScopedFakeTestPartResultReporter reporter(&results);
    OnRanks(world, [&](const Context& context) {
      if (context.rank == context.world - 1) fail();
      Barrier(context);
    });
  }
  if (results.size() != 1) return c10::str(results.size(), " results");
  EXPECT_THAT(results.GetTestPartResult(0).file_name(), HasSubstr("gtest_world_test.cc"));
  std::string message = results.GetTestPartResult(0).message();
  EXPECT_THAT(message, HasSubstr(c10::str("\nrank ", world - 1, ": ")));
  return message;
}

TEST(OnRanks, NamesTheRankThatThrows) {
  EXPECT_THAT(FailureOfLastRank([] { throw std::out_of_range("a \"quoted\"\nkey"); }),
              HasSubstr("std::out_of_range: a \"quoted\"\nkey\nreplay: SHARDCHECK_RANKS="));
}

TEST(OnRanks, NamesTheRankWhoseExpectationFails) {
  EXPECT_THAT(FailureOfLastRank([] { EXPECT_EQ(1, 2) << "wrong shard"; }),
              testing::AllOf(HasSubstr("gtest_world_test.cc:"), HasSubstr("wrong shard")));
}

TEST(OnRanks, ARankCannotSkipItsTest) {
  EXPECT_THAT(FailureOfLastRank([] { GTEST_SKIP(); }), HasSubstr("cannot skip"));
}

TEST(OnRanks, AFailedAssertionIsNoDeadlockAndTheNextWorldIsSound) {
  const int world = std::min(2, SelectedRanks().world_max);
  const WorldOutcome outcome = RunOnRanks(world, [](const Context& context) {
    ASSERT_NE(context.rank, 0);
    Barrier(context);
  });
  EXPECT_EQ(outcome.end, End::kFailed);
  EXPECT_THAT(outcome.at_fault, ElementsAre(0));
  EXPECT_TRUE(OnRanks(world, Barrier));
}

// Runs this program again on no test, and gives its output and then its exit code.
std::string StartWith(const std::string& variables) {
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  const std::string command =
      c10::str(variables, " '", program, "' --gtest_filter=-* 2>&1; echo exit $?");
  const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(command.c_str(), "r"), pclose);
  std::string text;
  for (int c = 0; output && (c = std::fgetc(output.get())) != EOF;) text += static_cast<char>(c);
  return text;
}

TEST(SpawnedMain, SkipsWithoutAGpuUnlessOneIsRequired) {
  const std::string no_gpu = "CUDA_VISIBLE_DEVICES= SHARDCHECK_DEVICE=cuda SHARDCHECK_REQUIRE_GPU=";
  EXPECT_THAT(StartWith(no_gpu),
              testing::MatchesRegex(".*SKIPPED: (no GPU|this LibTorch is for CPUs).*exit 77\n"));
  EXPECT_THAT(StartWith(no_gpu + "1"), testing::MatchesRegex(".*FAILED.*exit 1\n"));
}

#ifdef SHARDCHECK_HAS_NCCL_MODULE
// All that can be tried without a GPU: the module is found, and each symbol that it needs resolves.
TEST(SpawnedMain, LoadsTheNcclModule) {
  const std::string output = StartWith(
      "CUDA_VISIBLE_DEVICES= SHARDCHECK_RANKS=nccl SHARDCHECK_DEVICE= SHARDCHECK_REQUIRE_GPU=");
  EXPECT_THAT(output,
              testing::EndsWith("SKIPPED: no GPU: CUDA finds no device or no driver\nexit 77\n"));
}
#endif

TEST(SpawnedMain, RefusesAnUnknownBackend) {
  EXPECT_THAT(StartWith("SHARDCHECK_RANKS=mpi"), testing::EndsWith("not 'mpi'\nexit 2\n"));
}

}  // namespace
}  // namespace shardcheck::test
