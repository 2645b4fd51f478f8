#include "harness/checkpoint/tools/selection.h"

#include "tests/unit/checkpoints.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

TEST(RenameKeys, RulesApplyInOrderAndAnAnchorHoldsOneToTheStart) {
  Checkpoint checkpoint = CheckpointWithKeys({"a.a.w", "b.a.w"});
  RenameKeys({"^a.=c.", "a.=d."}, checkpoint);
  EXPECT_EQ(EntryKeys(checkpoint), (Names{"c.d.w", "b.d.w"}));
}

TEST(RenameKeys, RefusesAMalformedRuleAndKeysThatBecomeOne) {
  Checkpoint checkpoint = CheckpointWithKeys({"a", "b"});
  EXPECT_REFUSED("is not OLD=NEW", RenameKeys({"=b"}, checkpoint));
  EXPECT_REFUSED("two keys would be 'b'", RenameKeys({"a=b"}, checkpoint));
}

TEST(FilterKeys, ExcludingOutranksIncludingAndAKeyMatchesItself) {
  Checkpoint checkpoint = CheckpointWithKeys({"a.weight", "a.bias", "b[0]", "c"});
  FilterKeys({.include = {"a.*", "b[0]"}, .exclude = {"*.bias"}}, checkpoint);
  EXPECT_EQ(EntryKeys(checkpoint), (Names{"a.weight", "b[0]"}));
}

TEST(Unwrapped, KeepsAChildNamedModuleUnlessAskedAndAlwaysTheLastPart) {
  EXPECT_EQ(Unwrapped("_orig_mod.module.w", false), "module.w");
  EXPECT_EQ(Unwrapped("_orig_mod.module.module", true), "module");
}

TEST(FindTies, SharedBytesAreATieAndEqualValuesAreNot) {
  Checkpoint checkpoint = CheckpointOf({EntryOf("a", {{1, 2}}), EntryOf("equal", {{1, 2}})});
  checkpoint.Add({"tied", checkpoint.entries[0].content});
  EXPECT_EQ(FindTies(checkpoint), (std::vector<size_t>{0, 1, 0}));
}

}  // namespace
}  // namespace shardcheck
