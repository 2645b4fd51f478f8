#include "harness/report/run_result.h"

#include "tests/unit/expect.h"
#include "tests/unit/runs.h"

namespace shardcheck {
namespace {

std::string VerdictAndExit(const RunResult& run) {
  return fmt::format("{} {}", run.VerdictName(), static_cast<int>(run.Exit()));
}

TEST(RunResult, AgreesOnlyIfSomethingWasCompared) {
  EXPECT_EQ(VerdictAndExit({.properties = {PassingResult()}}), "agree 0");
  EXPECT_EQ(VerdictAndExit({}), "unchecked 3");
}

TEST(RunResult, ACommandThatComparesNothingSucceedsWithoutAgreeing) {
  EXPECT_EQ(VerdictAndExit({.compares = false}), "unchecked 0");
}

TEST(RunResult, AFindingOutranksAnObstacle) {
  EXPECT_EQ(VerdictAndExit({.properties = {PassingResult()}, .obstacles = {"no GPU"}}),
            "unchecked 3");
  EXPECT_EQ(VerdictAndExit({.properties = {FailingResult()}, .obstacles = {"no GPU"}}),
            "disagree 1");
}

TEST(RunResult, AKnownBugDoesNotFailTheRun) {
  PropertyResult result = FailingResult();
  std::swap(result.known, result.failures);
  EXPECT_EQ(VerdictAndExit({.properties = {result}}), "agree 0");
}

TEST(RunResult, OneInconclusiveCaseSpoilsAPass) {
  PropertyResult result = PassingResult();
  result.inconclusive = {{SampleCase(), "slow"}};
  EXPECT_EQ(VerdictAndExit({.properties = {result}}), "unchecked 3");
}

TEST(RunResult, ASubjectThatNeverRanCannotHideBehindAnother) {
  EXPECT_EQ(VerdictAndExit({.properties = {PassingResult(), {.subject = "idle"}}}), "unchecked 3");
}

TEST(RunResult, BadInputAndBrokenSubjectsExitWithTwo) {
  PropertyResult result = PassingResult();
  EXPECT_EQ(VerdictAndExit({.properties = {result}, .error = "no such file"}), "unchecked 2");
  result.broken = {{SampleCase(), "raises"}};
  EXPECT_EQ(VerdictAndExit({.properties = {result}}), "unchecked 2");
  EXPECT_EQ(VerdictAndExit({.properties = {result, FailingResult()}}), "disagree 1");
}

}  // namespace
}  // namespace shardcheck
