#include "shardcheck/generators.h"

#include <set>

#include "harness/core/layout/layout.h"
#include "harness/libtorch/reference/test_support.h"

namespace shardcheck {
namespace {

constexpr uint64_t kSeedCount = 400;

// The element counts of the ranks' shards.
std::set<int64_t> ShardSizes(const ShardedShape& drawn) {
  std::set<int64_t> sizes;
  for (int rank = 0; rank < drawn.sharding.world(); ++rank) {
    const Region region = OwnedRegion(drawn.sharding.AtRank(rank), drawn.shape, {}).value();
    sizes.insert(ElementCount(region.LocalShape()));
  }
  return sizes;
}

bool IsUneven(const ShardedShape& drawn) { return ShardSizes(drawn).size() > 1; }

bool LeavesARankEmpty(const ShardedShape& drawn) {
  return IsUneven(drawn) && ShardSizes(drawn).contains(0);
}

double ShareOfDraws(const DrawLimits& limits, bool (*holds)(const ShardedShape&)) {
  double count = 0;
  for (uint64_t seed = 0; seed < kSeedCount; ++seed) {
    count += holds(ShardedShapes(limits)(rc::Random(seed), 0).value());
  }
  return count / kSeedCount;
}

// What rapidcheck reports for each seed whose first value fails.
template <typename T>
std::vector<T> Counterexamples(const rc::Gen<T>& generator,
                               const std::type_identity_t<std::function<bool(const T&)>>& fails) {
  std::vector<T> shrunk;
  for (uint64_t seed = 0; seed < kSeedCount / 4; ++seed) {
    const rc::Shrinkable<T> first = generator(rc::Random(seed), 0);
    if (fails(first.value())) shrunk.push_back(rc::shrinkable::findLocalMin(first, fails).first);
  }
  EXPECT_FALSE(shrunk.empty());
  return shrunk;
}

TEST(ShardedShapes, FavourUnevenAndEmptyShardsEvenAmongLongDimensions) {
  EXPECT_GT(ShareOfDraws({}, IsUneven), 0.5);
  EXPECT_GT(ShareOfDraws({}, LeavesARankEmpty), 0.3);
  EXPECT_GT(ShareOfDraws({.length_max = 200}, LeavesARankEmpty), 0.15);
}

TEST(ShardedShapes, DrawsAndTheirShrinksKeepToTheLimits) {
  const DrawLimits limits = {2, 3, 2, 5, 4, 12, 2, 3, /*strided=*/false, /*partial=*/false};
  const auto within = [](int64_t value, int64_t least, int64_t most) {
    return least <= value && value <= most;
  };
  for (uint64_t seed = 0; seed < kSeedCount; ++seed) {
    const ShardedShape first = DrawShardedShape(seed, limits);
    std::vector<ShardedShape> draws = SimplerShardedShapes(first, limits);
    draws.push_back(first);
    for (const ShardedShape& drawn : draws) {
      bool fits = within(std::ssize(drawn.shape), 2, 3) && within(drawn.sharding.world(), 4, 12) &&
                  within(std::ssize(drawn.sharding.mesh), 2, 3) &&
                  OwnedRegion(drawn.sharding.AtRank(0), drawn.shape, {});
      for (const int64_t length : drawn.shape) fits &= within(length, 2, 5);
      for (const Placement& placement : drawn.sharding.placements) {
        const auto* shard = std::get_if<Shard>(&placement);
        fits &= shard != nullptr ? shard->split_factor == 1 : placement == Placement();
      }
      ASSERT_TRUE(fits) << "seed " << seed << ": " << drawn;
    }
  }
}

TEST(ShardedShapes, ShrinkToOneElementOnTwoRanksIfAnEmptyShardFails) {
  const ShardedShape smallest = {{1}, {{2}, {Shard{0}}}};
  EXPECT_THAT(Counterexamples(ShardedShapes(), LeavesARankEmpty), testing::Each(smallest));
  EXPECT_EQ(rc::toString(smallest), "shape [1] as a DTensor [Shard(0)] on mesh [2]");
}

TEST(ShardedShapes, ShrinkAFixedWorldToOneAxis) {
  const ShardedShape smallest = {{1}, {{64}, {Shard{0}}}};
  EXPECT_THAT(Counterexamples(ShardedShapes({.world_min = 64, .world_max = 64}), LeavesARankEmpty),
              testing::Each(smallest));
}

TEST(ShardedShapes, RefuseImpossibleLimits) {
  EXPECT_REFUSED(ShardedShapes({.dims_min = 5}), "dims_min must be from 0 to dims_max");
  EXPECT_REFUSED(Shapes({.length_min = -1}), "length_min");
  EXPECT_REFUSED(Meshes({.world_min = 0}), "world_min must be from 1");
  EXPECT_REFUSED(Placements(1, 0), "axes_min");
}

TEST(Shapes, ShrinkToTheLengthThatFails) {
  const auto has = [](int64_t length) {
    return [=](const Shape& shape) { return std::ranges::count(shape, length) > 0; };
  };
  EXPECT_THAT(Counterexamples(Shapes(), has(7)), testing::Each(Shape{7}));
  EXPECT_THAT(Counterexamples(Shapes(), has(0)), testing::Each(Shape{0}));
}

TEST(Meshes, ShrinkToTheSmallestWorldThatFails) {
  const auto is_large = [](const Shape& mesh) { return ElementCount(mesh) >= 5; };
  EXPECT_THAT(Counterexamples(Meshes({.world_max = 64}), is_large), testing::Each(Shape{5}));
}

TEST(Placements, IncludeEveryKindAndShrinkToThePlainest) {
  using List = std::vector<Placement>;
  const auto ends_strided = [](const List& list) {
    const auto* shard = std::get_if<Shard>(&list.back());
    return shard != nullptr && shard->split_factor > 1;
  };
  const auto ends_partial = [](const List& list) {
    return std::holds_alternative<Partial>(list.back());
  };
  EXPECT_THAT(Counterexamples(Placements(3, 2), ends_strided),
              testing::Each(List{Replicate{}, Shard{0, 2}}));
  EXPECT_THAT(Counterexamples(Placements(3, 2), ends_partial),
              testing::Each(List{Replicate{}, Partial{}}));
}

}  // namespace
}  // namespace shardcheck
