#include "harness/search/draw.h"

#include <set>

#include "harness/core/base/text.h"
#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

std::vector<Case> DrawMany(const std::string& property) {
  const Subject subject = {.params = {{"rows", Space(1, 1000, /*changing=*/true)},
                                      {"bias", Space(std::vector<Json>{false, true})}},
                           .inits = {"eager", "meta"},
                           .loads = {"full", "sharded"}};
  const Domain domain(subject, FindProperty(property), {2, 4});
  std::vector<Case> cases;
  for (int seed = 0; seed < 200; ++seed) cases.push_back(DrawCase(domain, seed));
  return cases;
}

TEST(DrawCase, TheSameSeedDrawsTheSameCase) {
  const std::vector<Case> cases = DrawMany("load");
  EXPECT_TRUE(cases == DrawMany("load"));
  EXPECT_NE(cases[0], cases[1]);
}

TEST(DrawCase, ReachesEveryChoiceAndNothingElse) {
  std::set<std::string> seen;
  for (const Case& drawn : DrawMany("load")) {
    seen.insert({std::to_string(drawn.world), drawn.route, drawn.meta ? "meta" : "eager",
                 Dump(drawn.model.params.at("bias")), drawn.model.dtype});
    ASSERT_EQ(drawn.saved, drawn.model);
  }
  EXPECT_EQ(Join({seen.begin(), seen.end()}, " "),
            "2 4 eager false float32 full meta sharded true");
}

TEST(DrawCase, AWideRangeStillGivesItsEndsAndEmptyAndUnevenShards) {
  std::set<int> sizes;
  for (const Case& drawn : DrawMany("load")) {
    if (drawn.world == 4) sizes.insert(drawn.model.params.at("rows").get<int>());
  }
  for (const int size : {3, 4, 5}) EXPECT_TRUE(sizes.contains(size)) << size;
  EXPECT_EQ(*sizes.begin(), 1);
  EXPECT_EQ(*sizes.rbegin(), 1000);
}

TEST(DrawCase, AResizeAlwaysChangesWhatMayChangeAndNoMore) {
  for (const Case& drawn : DrawMany("resize")) {
    ASSERT_TRUE(drawn.saved.params.at("rows") != drawn.model.params.at("rows"));
    ASSERT_TRUE(drawn.saved.params.at("bias") == drawn.model.params.at("bias"));
  }
}

TEST(DrawStacks, ReachesBothOrdersOfAWrapperAndKeepsTheRootLast) {
  const Subject subject = {.wrappers = Names{"checkpoint"}};
  const Domain domain(subject, FindProperty("names"), {2});
  const Inventory model = InventoryOf({ParameterOf("a.w", VectorOf({1}))}, {"a"});
  std::set<std::string> seen;
  for (int seed = 0; seed < 100; ++seed) {
    const Stacks stacks = DrawStacks(domain, "fsdp2", model, seed);
    ASSERT_TRUE(stacks.back().path.empty() && Contains(stacks.back().recipes, "fsdp2"));
    if (stacks.size() == 2) seen.insert(Join(stacks[0].recipes, "+"));
  }
  EXPECT_EQ(Join({seen.begin(), seen.end()}, " "),
            "checkpoint checkpoint+fsdp2 fsdp2 fsdp2+checkpoint");
}

}  // namespace
}  // namespace shardcheck
