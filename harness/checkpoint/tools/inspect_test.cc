#include "harness/checkpoint/tools/inspect.h"

#include <cmath>

#include "tests/unit/checkpoints.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

TEST(Inspect, ANanIsAFindingAndAnInfinityIsOnlyCounted) {
  const Checkpoint checkpoint =
      CheckpointOf({EntryOf("mask", {{0, -HUGE_VAL}}), EntryOf("w", {{1, std::nan(""), 3}})});
  CheckpointResult result;
  const Inspection inspection = Inspect(checkpoint, true, {}, result);
  ASSERT_EQ(result.findings.size(), 1U);
  EXPECT_EQ(result.findings[0].keys, Names{"w"});
  EXPECT_THAT(result.findings[0].message, HasSubstr("the first is at [1]"));
  EXPECT_EQ(inspection.non_finite[0].infinite, 1);
}

TEST(Inspect, WithoutReadingValuesItFindsAHoleAndSaysWhatItLeft) {
  const Entry holed = {"holed", DamagedTensor{&TypeOf(DType::kFloat32), {4}, "no row 3", true}};
  CheckpointResult result;
  Inspect(CheckpointOf({EntryOf("w", {{1}, {2}}), holed}), false, {}, result);
  ASSERT_EQ(result.findings.size(), 1U);
  EXPECT_EQ(result.findings[0].kind(), "layout");
  EXPECT_THAT(result.notes.at(0), HasSubstr("values were not read"));
}

}  // namespace
}  // namespace shardcheck
