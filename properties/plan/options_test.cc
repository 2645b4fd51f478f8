#include "properties/plan/options.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

TEST(PropertyOption, IsStoredOnlyWhenItIsNotTheFirstValue) {
  Case test_case = SampleCase("optimizer");
  EXPECT_EQ(Chosen(test_case, "groups"), "one");
  Choose(test_case, "groups", "two");
  EXPECT_EQ(Chosen(test_case, "groups"), "two");
  Choose(test_case, "groups", "one");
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
