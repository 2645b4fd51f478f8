#include "harness/core/layout/layout.h"

#include <rapidcheck.h>

#include <numeric>

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

// The row-major positions that a rank owns, found by extracting them from a tensor of positions.
Values OwnedPositions(const Layout& layout, const Shape& shape, const Shape& local_shape = {}) {
  Values positions(ElementCount(shape));
  std::iota(positions.begin(), positions.end(), 0);
  return ValuesOf(
      Extract(TensorOf(shape, positions), OwnedRegion(layout, shape, local_shape).value()));
}

// Says which of `chunks` has item `index` of `length`, and makes both relative to that chunk.
int64_t EnterChunk(int64_t chunks, int64_t& index, int64_t& length) {
  int64_t width = 1;
  while (width * chunks < length) ++width;
  const int64_t chunk = index / width;
  length = std::min(width, length - chunk * width);
  index %= width;
  return chunk;
}

// The slow model: follows one element down the mesh's axes. Only the last cut may be strided.
bool ModelOwns(const OnMesh& layout, Shape lengths, Shape element) {
  for (size_t axis = 0; axis < layout.mesh.size(); ++axis) {
    const auto* shard = std::get_if<Shard>(&layout.placements[axis]);
    if (shard == nullptr) continue;
    int64_t& index = element[shard->dim];
    int64_t& length = lengths[shard->dim];
    EnterChunk(shard->split_factor, index, length);
    if (EnterChunk(layout.mesh[axis], index, length) != layout.coordinate->at(axis)) return false;
  }
  return true;
}

int64_t AnyFrom(int64_t low, int64_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1));
}

TEST(OwnedRegion, AgreesWithAModelThatFollowsEachElement) {
  int split = 0;
  int empty = 0;
  EXPECT_TRUE(rc::check([&] {
    Shape shape(AnyFrom(1, 3));
    for (int64_t& size : shape) size = AnyFrom(0, 9);
    OnMesh layout{{}, Shape(), {}};
    for (int64_t axes_left = AnyFrom(1, 3); axes_left > 0; --axes_left) {
      layout.mesh.push_back(AnyFrom(1, 3));
      layout.coordinate->push_back(AnyFrom(0, layout.mesh.back() - 1));
      const Shard shard{AnyFrom(0, std::ssize(shape) - 1), axes_left == 1 ? AnyFrom(1, 3) : 1};
      layout.placements.push_back(AnyFrom(0, 3) == 0 ? Placement(Replicate{}) : shard);
    }
    Values expected;
    const Region region = OwnedRegion(layout, shape, {}).value();
    for (int64_t i = 0; i < ElementCount(shape); ++i) {
      if (!ModelOwns(layout, shape, Unravel(i, shape))) continue;
      RC_ASSERT(region.Position(std::ssize(expected)) == i);
      expected.push_back(static_cast<double>(i));
    }
    RC_ASSERT(OwnedPositions(layout, shape) == expected);
    if (std::ssize(expected) < ElementCount(shape)) ++(expected.empty() ? empty : split);
  }));
  EXPECT_GT(split, 20);
  EXPECT_GT(empty, 5);
}

TEST(OwnedRegion, FiveRowsOnFourRanksLeaveTheLastRankEmpty) {
  EXPECT_EQ(OwnedPositions(RowShard(2, 4), {5}), Values{4});
  EXPECT_EQ(OwnedPositions(RowShard(3, 4), {5}), Values{});
}

TEST(OwnedRegion, AStridedShardMakesTheLaterAxisCutFirst) {
  EXPECT_EQ(OwnedPositions(OnMesh{{2, 2}, Shape{1, 0}, {Shard{0, 2}, Shard{0}}}, {8}),
            (Values{2, 3}));
  EXPECT_EQ(OwnedPositions(OnMesh{{2, 2}, Shape{1, 0}, {Shard{0}, Shard{0}}}, {8}), (Values{4, 5}));
}

TEST(OwnedRegion, ANegativeDimensionCountsFromTheEnd) {
  EXPECT_EQ(OwnedPositions(OnMesh{{2}, Shape{1}, {Shard{-1}}}, {2, 3}), (Values{2, 5}));
}

TEST(OwnedRegion, ARankOutsideTheMeshOwnsNothing) {
  EXPECT_EQ(OwnedPositions(OnMesh{{2}, std::nullopt, {Replicate{}}}, {2, 3}), Values{});
}

TEST(OwnedRegion, FlatRunsAndBoxesTakeTheirExtentFromTheLocalTensor) {
  EXPECT_EQ(OwnedPositions(FlatRun{2}, {2, 3}, {3}), (Values{2, 3, 4}));
  EXPECT_EQ(OwnedPositions(Box{{1, 1}}, {3, 3}, {2, 1}), (Values{4, 7}));
}

TEST(OwnedRegion, IsNothingForALayoutThatDoesNotFit) {
  EXPECT_FALSE(OwnedRegion(RowShard(0, 2), {}, {}));
  EXPECT_FALSE(OwnedRegion(FlatRun{4}, {2, 3}, {3}));
  EXPECT_FALSE(OwnedRegion(UnknownLayout{"sparse"}, {2}, {2}));
}

TEST(MeshRegion, TheThreeStridingsDifferOnlyForUnevenSizes) {
  const auto rows = [](int64_t length, Striding striding) {
    const OnMesh layout = {{2, 2}, Shape{0, 1}, {Shard{0, 2}, Shard{0}}};
    return MeshRegion(layout, {length}, striding).value().indices[0].spans();
  };
  using Runs = std::vector<Span>;
  for (const Striding striding : {Striding::kAsOrder, Striding::kEachPart, Striding::kAllAtOnce}) {
    EXPECT_TRUE(rows(8, striding) == (Runs{{4, 2}}));
  }
  EXPECT_TRUE(rows(10, Striding::kAsOrder) == (Runs{{5, 3}}));
  EXPECT_TRUE(rows(10, Striding::kAllAtOnce) == (Runs{{6, 3}}));
}

TEST(OrderOfSplitFactors, IsNothingForALoneStridedShard) {
  EXPECT_FALSE(OrderOfSplitFactors({{2}, Shape{0}, {Shard{0, 2}}}));
  EXPECT_EQ(OrderOfSplitFactors({{2, 3, 5}, {}, {Shard{0, 15}, Shard{0}, Shard{0}}}),
            (Shape{1, 2, 0}));
}

TEST(Spans, WholeRowsAreOneSpan) {
  const std::vector<Span> spans = Spans({{4, 3}, {Indices({1, 2}), Indices({0, 3})}});
  ASSERT_EQ(spans.size(), 1U);
  EXPECT_EQ((Shape{spans[0].start, spans[0].count}), (Shape{3, 6}));
}

TEST(OwnedRegion, TheLocalShapeTellsWhoCutUnevenStridedRows) {
  const OnMesh last = {{3, 2}, Shape{2, 1}, {Shard{0, 2}, Shard{0}}};
  EXPECT_EQ(OwnedPositions(last, {7}, {1}), Values{6});  // FSDP2.
  EXPECT_EQ(OwnedPositions(last, {7}, {0}), Values{});   // DTensor.
}

}  // namespace
}  // namespace shardcheck
