#include "harness/core/layout/assemble.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

using LocalVectors = std::vector<std::pair<Layout, Values>>;

auto AssembleVector(int64_t length, const LocalVectors& ranks) {
  std::vector<Tensor> tensors(ranks.size());
  std::vector<LocalShard> shards;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    tensors[rank] = VectorOf(ranks[rank].second);
    shards.push_back({rank, &ranks[rank].first, &tensors[rank]});
  }
  return Assemble({length}, shards);
}

std::vector<Piece> PiecesOf(int64_t length, const LocalVectors& ranks) {
  return std::get<std::vector<Piece>>(AssembleVector(length, ranks));
}

Misfit MisfitOf(int64_t length, const LocalVectors& ranks) {
  return std::get<Misfit>(AssembleVector(length, ranks));
}

Layout TermOfTwo(int rank, Partial::Reduce reduce = Partial::Reduce::kSum) {
  return OnMesh{{2}, Shape{rank}, {Partial{reduce}}};
}

TEST(Assemble, EmptyShardsAreDroppedAndReplicasKept) {
  EXPECT_EQ(PiecesOf(1, {{RowShard(0, 2), {1}}, {RowShard(1, 2), {}}}).size(), 1U);
  EXPECT_EQ(PiecesOf(1, {{Whole{}, {1}}, {Whole{}, {2}}}).size(), 2U);
}

TEST(Assemble, RanksMayShareAWholeSegmentButNoPartOfOne) {
  const Layout first = Segments{0, {{0, 1}, {2, 2}}};
  const std::vector<Piece> pieces =
      PiecesOf(4, {{first, {1, 3, 4}}, {Segments{0, {{1, 1}, {2, 2}}}, {2, 3, 4}}});
  ASSERT_EQ(pieces.size(), 4U);
  EXPECT_EQ(pieces[3].values, VectorOf({3, 4}));
  EXPECT_THAT(MisfitOf(4, {{first, {1, 3, 4}}, {Segments{0, {{1, 2}}}, {2, 3}}}).problem,
              HasSubstr("overlap at [2]"));
  EXPECT_THAT(MisfitOf(3, {{first, {1, 3, 4}}}).problem, HasSubstr("has no such part"));
}

TEST(Assemble, APaddedShardIsItsRanksFault) {
  EXPECT_EQ(MisfitOf(3, {{RowShard(0, 2), {1, 2}}, {RowShard(1, 2), {3, 0}}}).ranks, Ranks{1});
}

TEST(Assemble, NamesTheFirstElementOfAHole) {
  EXPECT_THAT(MisfitOf(3, {{FlatRun{0}, {1}}, {FlatRun{2}, {3}}}).problem,
              HasSubstr("element [1]"));
  EXPECT_THAT(MisfitOf(3, {{FlatRun{0}, {1, 2}}}).problem, HasSubstr("element [2]"));
}

TEST(Assemble, NamesBothRanksOfAnOverlap) {
  const Misfit misfit = MisfitOf(4, {{Box{{0}}, {1}}, {Box{{1}}, {2, 3}}, {Box{{2}}, {3, 4}}});
  EXPECT_EQ(misfit.ranks, (Ranks{1, 2}));
  EXPECT_THAT(misfit.problem, HasSubstr("overlap at [2]"));
}

TEST(Assemble, ReducesPartialTerms) {
  using enum Partial::Reduce;
  for (const auto& [reduce, value] :
       {std::pair{kSum, 8.0}, {kAverage, 4}, {kMax, 6}, {kMin, 2}, {kProduct, 12}}) {
    const Piece piece =
        PiecesOf(1, {{TermOfTwo(0, reduce), {2}}, {TermOfTwo(1, reduce), {6}}}).at(0);
    EXPECT_EQ(ValuesOf(piece.values), Values{value});
    EXPECT_EQ(piece.ranks, (Ranks{0, 1}));
  }
}

TEST(Assemble, CopiesOfASubMeshAreReducedApart) {
  const std::vector<Piece> pieces = PiecesOf(
      1, {{TermOfTwo(0), {1}}, {TermOfTwo(1), {2}}, {TermOfTwo(0), {4}}, {TermOfTwo(1), {8}}});
  EXPECT_EQ(ValuesOf(pieces.at(1).values), Values{12});
}

TEST(Assemble, AMissingTermIsAMisfit) {
  EXPECT_THAT(MisfitOf(1, {{TermOfTwo(0), {1}}}).problem, HasSubstr("2 terms"));
}

}  // namespace
}  // namespace shardcheck
