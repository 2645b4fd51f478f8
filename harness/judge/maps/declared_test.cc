#include "harness/judge/maps/declared.h"

#include "tests/unit/expect.h"
#include "tests/unit/maps.h"

namespace shardcheck {
namespace {

// One rank holds row 2 of three rows, and a row of padding.
Verdict JudgeClaimOnLastRow(DeclaredPart part) {
  TabledLoad load;
  load.Put(0, "local", load.AddSource("w", {3, 2}).Slice(2, 2));
  part.key = "local";
  return JudgeDeclaredParts(load.Map(), {{part}});
}

TEST(DeclaredParts, AllowPaddingPastTheEndOfTheSource) {
  EXPECT_TRUE(JudgeClaimOnLastRow({.source = "w", .offsets = {2, 0}}).agrees());
  EXPECT_TRUE(JudgeClaimOnLastRow({.start = {1, 0}, .source = "w", .offsets = {7, 0}}).agrees());
}

TEST(DeclaredParts, AreBeliedByAnotherElementByPaddingAndByAnUnknownSource) {
  for (const DeclaredPart& part : {DeclaredPart{.source = "w", .offsets = {1, 0}},
                                   {.source = "w", .offsets = {3, 0}},
                                   {.start = {1, 0}, .source = "w", .offsets = {2, 0}},
                                   {.source = "v", .offsets = {2, 0}}}) {
    const Verdict verdict = JudgeClaimOnLastRow(part);
    ASSERT_TRUE(verdict.found());
    EXPECT_EQ(verdict.finding.code, Code::kNotAsDeclared);
  }
}

TEST(DeclaredParts, MayLieInASourceWithMoreDimensions) {
  TabledLoad load;
  Origins layer = load.AddSource("stacked", {3, 2}).Slice(1, 1);
  layer.shape = {2};
  load.Put(0, "bias", layer);
  const auto judge = [&](int64_t index) {
    const DeclaredPart part = {.key = "bias", .source = "stacked", .offsets = {index, 0}};
    return JudgeDeclaredParts(load.Map(), {{part}});
  };
  EXPECT_TRUE(judge(1).agrees());
  EXPECT_TRUE(judge(2).found());
}

TEST(DeclaredParts, MustBeBoxesOfTheRanksTensors) {
  EXPECT_FALSE(JudgeClaimOnLastRow({.shape = {3, 2}, .source = "w", .offsets = {2, 0}}).compared());
  EXPECT_FALSE(JudgeClaimOnLastRow({.source = "w", .offsets = {2}}).compared());
}

}  // namespace
}  // namespace shardcheck
