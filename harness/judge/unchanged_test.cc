#include "harness/judge/unchanged.h"

#include "harness/judge/wording.h"
#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

TEST(CompareWithEarlier, NamesTheRankAndElementThatChanged) {
  const Report before({ParameterOf("w", VectorOf({1, 2}))});
  const Report after({ParameterOf("w", VectorOf({1, 3}))});
  const std::vector<Sighting> sightings = {{0, &before, &before}, {1, &after, &before}};
  const Finding finding = CompareWithEarlier(sightings, "the model").value_or(Finding());
  EXPECT_EQ(finding.ranks, Ranks{1});
  EXPECT_THAT(Explain(finding).message, HasSubstr("at local index 1"));
  EXPECT_FALSE(CompareWithEarlier(sightings, "the model", {"w"}));
}

TEST(CompareWithEarlier, SeesKeysComeAndGo) {
  const Report before({ParameterOf("old", VectorOf({1}))});
  const Report after({ParameterOf("young", VectorOf({1}))});
  const Finding finding = CompareWithEarlier({{0, &after, &before}}, "it").value_or(Finding());
  EXPECT_THAT(Explain(finding).message, HasSubstr("old: in it on rank 0, is gone"));
  EXPECT_THAT(Explain(finding).message, HasSubstr("young: in it on rank 0, is new"));
}

}  // namespace
}  // namespace shardcheck
