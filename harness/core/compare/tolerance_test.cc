#include "harness/core/compare/tolerance.h"

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

TEST(ComputedTolerance, IsAssertClosesDefault) {
  EXPECT_EQ(ComputedTolerance(DType::kFloat32), (Tolerance{1.3e-6, 1e-5}));
  EXPECT_EQ(ComputedTolerance(DType::kBFloat16), (Tolerance{1.6e-2, 1e-5}));
  EXPECT_TRUE(ComputedTolerance(DType::kInt64).exact());
}

TEST(ToleranceRule, TheFirstThatMatchesKeyAndDTypeWins) {
  const std::vector rules = {ParseToleranceRule("*.bias:float16=1e-2,3"),
                             ParseToleranceRule("a.*=0,4")};
  EXPECT_EQ(MatchTolerance(rules, "a.b.bias", DType::kFloat16).value(), (Tolerance{0.01, 3}));
  EXPECT_EQ(MatchTolerance(rules, "a.b.bias", DType::kFloat32).value(), (Tolerance{0, 4}));
  EXPECT_FALSE(MatchTolerance(rules, "b.weight", DType::kFloat16));
}

TEST(ToleranceRule, RefusesTextThatIsNoRule) {
  for (const char* text : {"", "*", "=1,1", "*=1", "*=1,", "*=1,1x", "*=1,1,1", "a:b:c=1,1"}) {
    EXPECT_REFUSED("RTOL,ATOL", ParseToleranceRule(text)) << text;
  }
  EXPECT_REFUSED("finite", ParseToleranceRule("*=nan,0"));
  EXPECT_REFUSED("negative", ParseToleranceRule("*=0,-1"));
  EXPECT_REFUSED("'half'", ParseToleranceRule("*:half=0,0"));
}

}  // namespace
}  // namespace shardcheck
