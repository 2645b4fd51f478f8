#include "harness/checkpoint/tools/diff.h"

#include "tests/unit/checkpoints.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

CheckpointResult DiffOfEntries(const std::vector<Entry>& expected, const std::vector<Entry>& actual,
                               const DiffOptions& options = {}) {
  CheckpointResult result;
  Diff(CheckpointOf(expected), CheckpointOf(actual), options, {}, result);
  return result;
}

TEST(Diff, BitsMustBeEqualUnlessAToleranceIsGiven) {
  const Entry expected = EntryOf("w", {{1, 2}});
  const Entry actual = EntryOf("w", {{1, 2.25}});
  const CheckpointResult exact = DiffOfEntries({expected}, {actual});
  ASSERT_EQ(exact.findings.size(), 1U);
  EXPECT_EQ(exact.findings[0].values.value().errors.count, 1);
  EXPECT_EQ(DiffOfEntries({expected}, {actual}, {.atol = 0.2}).findings.size(), 1U);
  EXPECT_TRUE(DiffOfEntries({expected}, {actual}, {.atol = 0.3}).findings.empty());
}

TEST(Diff, AWrongReplicaIsFoundBehindARightOne) {
  const CheckpointResult result = DiffOfEntries({EntryOf("w", {{1}})}, {EntryOf("w", {{1}, {3}})});
  ASSERT_EQ(result.findings.size(), 1U);
  EXPECT_THAT(result.findings[0].message, HasSubstr("1 of 2 agree"));
}

TEST(Diff, KeysUnderAWrappersNameAreAFindingAndTheirValuesAreStillCompared) {
  const CheckpointResult result =
      DiffOfEntries({EntryOf("w", {{1}})}, {EntryOf("module.w", {{3}})});
  ASSERT_EQ(result.findings.size(), 2U);
  EXPECT_EQ(result.findings[0].keys, (Names{"w", "module.w"}));
  EXPECT_EQ(result.findings[1].kind(), "values");
}

TEST(Diff, WhatCannotBeReadKeepsItFromPassing) {
  const Entry object = {"hook", Unreadable{"a function"}};
  const CheckpointResult result = DiffOfEntries({object}, {object});
  ASSERT_EQ(result.left_out.size(), 1U);
  EXPECT_TRUE(result.left_out[0].blocks);
}

TEST(Diff, SharesDivideTheBytesAndTogetherCompareEveryTensorOnce) {
  const std::vector<Entry> entries = {EntryOf("a", {{1}}), EntryOf("b", {{1, 2, 3}}),
                                      EntryOf("c", {{1, 2}})};
  const CheckpointResult first = DiffOfEntries(entries, entries, {.share = 1, .share_count = 2});
  const CheckpointResult second = DiffOfEntries(entries, entries, {.share = 2, .share_count = 2});
  EXPECT_EQ(first.tensors + second.tensors, 3);
  EXPECT_EQ(first.bytes, second.bytes);
  EXPECT_EQ(first.comparison, second.comparison);
  EXPECT_NE(first.comparison, DiffOfEntries(entries, {entries[0]}, {.share_count = 2}).comparison);
}

}  // namespace
}  // namespace shardcheck
