#include "harness/core/compare/compare.h"

#include <cmath>

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

int64_t CountDiffering(double expected, double actual, const Tolerance& tolerance) {
  return Compare(VectorOf({expected}), VectorOf({actual}), tolerance).count;
}

TEST(Compare, WithoutAToleranceBitsDecide) {
  EXPECT_EQ(CountDiffering(1, 1 + 0x1p-23, {}), 1);
  EXPECT_EQ(CountDiffering(0.0, -0.0, {}), 1);
  EXPECT_EQ(CountDiffering(NAN, NAN, {}), 0);
}

TEST(Compare, TheAllowanceIsInclusiveAndScalesWithTheExpectedValue) {
  EXPECT_EQ(CountDiffering(4, 1, {.rtol = 0.5, .atol = 1}), 0);
  EXPECT_EQ(CountDiffering(1, 4, {.rtol = 0.5, .atol = 1}), 1);
}

TEST(Compare, NoToleranceCoversNaNOrInfinity) {
  EXPECT_EQ(CountDiffering(1, NAN, {1e9, 1e9}), 1);
  EXPECT_EQ(CountDiffering(HUGE_VAL, 1, {1e9, 1e9}), 1);
  EXPECT_EQ(CountDiffering(NAN, -NAN, {1e9, 1e9}), 0);
}

TEST(Compare, ReportsTheWorstErrorAndTheToleranceUsed) {
  const Difference difference =
      Compare(VectorOf({1, 1, 1, 1}), VectorOf({1.25, 3, 6, 4}), {.atol = 1});
  EXPECT_EQ(difference.count, 3);
  EXPECT_EQ(difference.worst_index, 2);
  EXPECT_EQ(difference.worst_error, 5);
  EXPECT_EQ(difference.tolerance_used, 0.25);
}

TEST(HidesSwappedShards, OnlyWhenTheHalvesDifferByLessThanTheTolerance) {
  EXPECT_TRUE(HidesSwappedShards(VectorOf({1, 1, 1, 1, 2, 2, 2, 2}), {.atol = 1}));
  EXPECT_FALSE(HidesSwappedShards(VectorOf({1, 1, 1, 1, 2, 2, 2, 2}), {.atol = 0.5}));
  EXPECT_FALSE(HidesSwappedShards(VectorOf(Values(8, 1)), {.atol = 1}));
}

}  // namespace
}  // namespace shardcheck
