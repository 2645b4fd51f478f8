#include "harness/search/hunt/coverage.h"

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

TEST(Coverage, PrefersPairsThatWereDrawnLeast) {
  Coverage coverage;
  coverage.Add({"a", "b"}, false);
  EXPECT_EQ(coverage.Novelty({"a", "c"}), 1);
  EXPECT_EQ(coverage.Novelty({"a", "b"}), 0.5);
}

TEST(Coverage, PrefersANewTripleOfOldPairs) {
  Coverage pairs;
  for (const Features& words : {Features{"a", "b"}, Features{"b", "c"}, Features{"a", "c"}})
    pairs.Add(words, true);
  Coverage triple;
  triple.Add({"a", "b", "c"}, true);
  EXPECT_GT(pairs.Novelty({"a", "b", "c"}), triple.Novelty({"a", "b", "c"}));
}

TEST(Coverage, CountsOnlyComparedCasesAsCover) {
  Coverage coverage;
  coverage.Add({"a", "b"}, true);
  coverage.Add({"a", "c"}, false);
  Coverage other;
  other.Add({"a", "b"}, true);
  coverage.Add(other);
  EXPECT_EQ(coverage.Encode(), Json::parse(R"({"features": ["a", "b", "c"],
      "pairs": [["a", "b", 2]], "uncovered": [["a", "c"]]})"));
}

}  // namespace
}  // namespace shardcheck
