#include "harness/core/tensor/values.h"
#include "properties/property.h"
#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

// Judges one rank that ends up with the same value as the single device.
Verdict JudgeLoadOf(double value) {
  const Holding loaded = ParameterOf("w", VectorOf({value}));
  const Inventory model = InventoryOf({loaded});
  const Property& load = FindProperty("load");
  RankRecord record;
  record.reports[load.result] = Report({loaded});
  return load.judge({Subject(), SampleCase(), model, model},
                    {record, {.ranks = {record}}, {{"w", VectorOf({1})}}, {{"w", {}}}});
}

TEST(LoadProperty, DoingNothingOnBothSidesIsNoAgreement) {
  EXPECT_TRUE(JudgeLoadOf(1).agrees());
  EXPECT_EQ(JudgeLoadOf(kReferencePoison).outcome, Verdict::Outcome::kBroken);
}

TEST(LoadProperty, ChangingAValueOnBothSidesGetsANote) {
  EXPECT_TRUE(JudgeLoadOf(1).notes.empty());
  EXPECT_FALSE(JudgeLoadOf(2).notes.empty());
}

}  // namespace
}  // namespace shardcheck
