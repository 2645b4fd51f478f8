#include "harness/core/compare/explain.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

constexpr double kNotBFloat16 = 1 + 0x1p-12;

// Explains what is held in place of the last of three rows.
std::string ExplainLastRow(const Values& held, const Suspects& suspects = {}) {
  const Tensor expected = TensorOf({3, 3}, {2, 3, 5, 7, 11, 13, 17, 19, kNotBFloat16});
  return ExplainDifference(
      expected, {{1}, {{3, 3}, {Indices({2, 1}), Indices({0, 3})}}, TensorOf({1, 3}, held)}, {},
      suspects);
}

TEST(Explain, Poison) { EXPECT_THAT(ExplainLastRow({17, 66, 66}), HasSubstr("before the load")); }

TEST(Explain, Zeros) { EXPECT_THAT(ExplainLastRow({0, 0, 0}), HasSubstr("zeros")); }

TEST(Explain, AnotherRow) {
  EXPECT_THAT(ExplainLastRow({7, 11, 13}), HasSubstr("should hold row 2, but holds row 1"));
}

TEST(Explain, SwappedColumns) {
  EXPECT_THAT(ExplainLastRow({19, 17, kNotBFloat16}), HasSubstr("holds columns 1, 0"));
}

TEST(Explain, ATranspose) {
  EXPECT_THAT(ExplainLastRow({5, 13, kNotBFloat16}), HasSubstr("transposed"));
}

TEST(Explain, ATripThroughBFloat16) {
  EXPECT_THAT(ExplainLastRow({17, 19, 1}), HasSubstr("bfloat16"));
}

TEST(Explain, ASumOrAMeanOverRanks) {
  EXPECT_THAT(ExplainLastRow({51, 57, 3 * kNotBFloat16}), HasSubstr("times 3"));
  EXPECT_THAT(ExplainLastRow({8.5, 9.5, kNotBFloat16 / 2}), HasSubstr("times 0.5"));
}

TEST(Explain, AnotherKeysValues) {
  const Tensor other = TensorOf({3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9});
  EXPECT_THAT(ExplainLastRow({7, 8, 9}, {{"other", &other}}), HasSubstr("'other'"));
}

TEST(Explain, GivesTheWorstValueWhenNoCauseCoversAll) {
  EXPECT_THAT(ExplainLastRow({0, 66, 1}), HasSubstr("19 at [2, 1], but holds 66"));
}

}  // namespace
}  // namespace shardcheck
