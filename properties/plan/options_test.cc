#include "properties/plan/options.h"

#include "properties/plan/training.h"
#include "properties/property.h"
#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

TEST(PropertyOption, IsStoredOnlyWhenItIsNotTheFirstValue) {
  Case test_case = SampleCase("optimizer");
  EXPECT_EQ(kGroups.In(test_case), "one");
  kGroups.Choose(test_case, "two");
  EXPECT_EQ(kGroups.In(test_case), "two");
  kGroups.Choose(test_case, "one");
  EXPECT_TRUE(test_case.options.empty());
}

TEST(PropertyOption, UnknownNamesAndValuesAreRefused) {
  RequireOption("saved_world", "3");
  EXPECT_REFUSED("'grops'", RequireOption("grops", "one"));
  EXPECT_REFUSED("'three'", RequireOption("groups", "three"));
  EXPECT_REFUSED("'0'", RequireOption("saved_world", "0"));
}

}  // namespace
}  // namespace shardcheck
