#include "harness/report/results.h"

#include "tests/unit/expect.h"
#include "tests/unit/runs.h"

namespace shardcheck {
namespace {

std::string VerdictAndExit(const std::vector<PropertyResult>& results, RunReport start = {}) {
  const auto [verdict, exit] = ReportOfResults(results, std::move(start)).conclusion();
  return fmt::format("{} {}", verdict, exit);
}

TEST(Results, AgreesOnlyIfSomethingWasCompared) {
  EXPECT_EQ(VerdictAndExit({PassingResult()}), "agree 0");
  EXPECT_EQ(VerdictAndExit({}), "unchecked 3");
}

TEST(Results, AFindingOutranksAnObstacle) {
  EXPECT_EQ(VerdictAndExit({PassingResult()}, {.gaps = {"no GPU"}}), "unchecked 3");
  EXPECT_EQ(VerdictAndExit({FailingResult()}, {.gaps = {"no GPU"}}), "disagree 1");
}

TEST(Results, AKnownBugDoesNotFailTheRun) {
  PropertyResult result = FailingResult();
  std::swap(result.known, result.failures);
  EXPECT_EQ(VerdictAndExit({result}), "agree 0");
}

TEST(Results, OneInconclusiveCaseSpoilsAPass) {
  PropertyResult result = PassingResult();
  result.inconclusive = {{SampleCase(), "slow"}};
  EXPECT_EQ(VerdictAndExit({result}), "unchecked 3");
}

TEST(Results, ASubjectThatNeverRanCannotHideBehindAnother) {
  EXPECT_EQ(VerdictAndExit({PassingResult(), {.subject = "idle"}}), "unchecked 3");
}

TEST(Results, BadInputAndBrokenSubjectsExitWithTwo) {
  PropertyResult result = PassingResult();
  EXPECT_EQ(VerdictAndExit({result}, {.error = "no such file"}), "unchecked 2");
  result.broken = {{SampleCase(), "raises"}};
  EXPECT_EQ(VerdictAndExit({result}), "unchecked 2");
  EXPECT_EQ(VerdictAndExit({result, FailingResult()}), "disagree 1");
}

}  // namespace
}  // namespace shardcheck
