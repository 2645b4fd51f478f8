#include "harness/checkpoint/tools/consolidate.h"

#include "harness/checkpoint/tools/draft.h"
#include "harness/checkpoint/tools/selection.h"
#include "tests/unit/checkpoints.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

class Consolidating : public testing::Test {
 protected:
  CheckpointResult Write(const Checkpoint& checkpoint, const ConsolidateOptions& options) {
    CheckpointResult result;
    Consolidate(checkpoint, options, {}, result);
    return result;
  }

  Values FirstValues() const {
    return ValuesOf(OpenCheckpoint(out_, {}).entries.at(0).tensor()->values().ReadAll());
  }

  ScratchFolder scratch_;
  fs::path out_ = scratch_.path() / "model.pt";
};

TEST_F(Consolidating, ReplicasThatDifferWriteNothingUnlessTheFirstIsAskedFor) {
  const Checkpoint checkpoint = CheckpointOf({EntryOf("w", {{1, 2}, {1, 3}})});
  EXPECT_EQ(Write(checkpoint, {.out = out_}).findings.size(), 1U);
  EXPECT_TRUE(fs::is_empty(scratch_.path()));
  EXPECT_TRUE(Write(checkpoint, {.out = out_, .first_replica = true}).findings.empty());
  EXPECT_EQ(FirstValues(), (Values{1, 2}));
}

TEST_F(Consolidating, ATorchFileKeepsTies) {
  Checkpoint checkpoint = CheckpointOf({EntryOf("a", {{1, 2}}), EntryOf("equal", {{1, 2}})});
  checkpoint.Add({"tied", checkpoint.entries[0].content});
  Write(checkpoint, {.out = out_});
  EXPECT_EQ(FindTies(OpenCheckpoint(out_, {})), (std::vector<size_t>{0, 1, 0}));
}

TEST_F(Consolidating, AnEarlierOutputIsReplacedOnlyIfAsked) {
  Write(CheckpointOf({EntryOf("w", {{1}})}), {.out = out_});
  const Checkpoint later = CheckpointOf({EntryOf("w", {{2}})});
  EXPECT_REFUSED("--overwrite", Write(later, {.out = out_}));
  EXPECT_EQ(FirstValues(), Values{1});
  Write(later, {.out = out_, .overwrite = true});
  EXPECT_EQ(FirstValues(), Values{2});
}

TEST_F(Consolidating, ADraftThatLosesTheRaceForItsNameLeavesOnlyTheWinner) {
  {
    Draft draft(scratch_.path(), out_, fs::perms::all);
    draft.WriteAt(0, "ours");
    WriteFile(out_, "theirs");
    EXPECT_REFUSED("model.pt", draft.Publish(out_, false));
  }
  EXPECT_EQ(ReadFile(out_), "theirs");
  fs::remove(out_);
  EXPECT_TRUE(fs::is_empty(scratch_.path()));
}

}  // namespace
}  // namespace shardcheck
