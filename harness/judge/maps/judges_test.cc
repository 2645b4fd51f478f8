#include "harness/judge/maps/changes.h"
#include "harness/judge/maps/conservation.h"
#include "harness/judge/maps/regularity.h"
#include "harness/judge/wording.h"
#include "tests/unit/expect.h"
#include "tests/unit/maps.h"

namespace shardcheck {
namespace {

// The code of the first fault, or "none".
std::string FaultOf(TabledLoad load, const Allowances& allowed = {}) {
  const TraceMap map = load.Map();
  const Verdict verdict = JudgeConservation(map, allowed);
  const std::optional<Finding> finding = verdict.found() ? verdict.finding : FindIrregularity(map);
  return finding ? std::string(Name(finding->code)) : "none";
}

// Rank r holds `count` rows of one source, from starts[r] on.
TabledLoad RowsOnRanks(int64_t rows, const Shape& starts, int64_t count) {
  TabledLoad load;
  const Origins all = load.AddSource("w", {rows, 2});
  for (int rank = 0; rank < std::ssize(starts); ++rank)
    load.Put(rank, "w", all.Slice(starts[rank], count, kLeftAlone));
  return load;
}

TEST(Conservation, AllowsPaddingAndDropsAndNothingElse) {
  EXPECT_EQ(FaultOf(RowsOnRanks(3, {0, 2, 4}, 2)), "none");
  EXPECT_EQ(FaultOf(RowsOnRanks(5, {0, 2}, 2)), "lost");
  EXPECT_EQ(FaultOf(RowsOnRanks(5, {0, 2}, 2), {.drops = {"w*"}}), "none");
}

TEST(Conservation, AsksOtherSizesWhetherAnEmptyShardIsPadding) {
  const TabledLoad load = RowsOnRanks(2, {0, 2}, 2);
  EXPECT_EQ(FaultOf(load), "unwritten");
  EXPECT_EQ(FaultOf(load, {.keeps = {"w"}}), "none");
  EXPECT_EQ(FaultOf(load, {.is_padded_at_other_sizes = [](const std::string&) { return true; }}),
            "none");
}

TEST(Conservation, TakesNoMissingCopyOfAHeadForPadding) {
  TabledLoad load;
  const Origins q = load.AddSource("q", {2, 2});
  const Origins k = load.AddSource("k", {1, 2});
  load.Put(0, "qk", q.Slice(0, 1).Above(k));
  load.Put(1, "qk", q.Slice(1, 2, kLeftAlone));
  EXPECT_EQ(FaultOf(load), "unwritten");
}

TEST(Regularity, AllowsRanksInAGridOrInReverseButNotAtRandom) {
  EXPECT_EQ(FaultOf(RowsOnRanks(4, {0, 2, 1, 3}, 1)), "none");
  EXPECT_EQ(FaultOf(RowsOnRanks(4, {3, 2, 1, 0}, 1)), "none");
  EXPECT_EQ(FaultOf(RowsOnRanks(4, {0, 1, 3, 2}, 1)), "irregular_ranks");
}

TEST(Regularity, FindsShardsThatOverlapAndHeadsWithMoreCopies) {
  EXPECT_EQ(FaultOf(RowsOnRanks(5, {0, 2}, 3)), "unequal_copies");
  EXPECT_EQ(FaultOf(RowsOnRanks(2, {0, 0, 0, 1}, 1)), "unequal_copies");
  EXPECT_EQ(FaultOf(RowsOnRanks(2, {0, 0, 1, 1}, 1)), "none");
}

TEST(Regularity, AllowsMoreCopiesOfTheKvPartOfAFusedSource) {
  TabledLoad load;
  const Origins qkv = load.AddSource("qkv", {6, 2});
  for (int rank = 0; rank < 4; ++rank) load.Put(rank, "qkv", qkv.Rows({rank, 4, 5}));
  EXPECT_EQ(FaultOf(load), "none");
}

// Layer i is cut by rows or by columns, as cuts[i] says.
TabledLoad CutLayers(const std::string& cuts) {
  TabledLoad load;
  for (size_t i = 0; i < cuts.size(); ++i) {
    const std::string key = fmt::format("{}.w", i);
    const Origins all = load.AddSource(key, {2, 2});
    for (int rank = 0; rank < 2; ++rank)
      load.Put(rank, key,
               cuts[i] == 'r' ? all.Slice(rank, 1) : all.Transposed().Slice(rank, 1).Transposed());
  }
  return load;
}

TEST(Regularity, AllowsLayersThatTakeTurnsButNoOddOne) {
  EXPECT_EQ(FaultOf(CutLayers("rcrc")), "none");
  EXPECT_EQ(FaultOf(CutLayers("rrrc")), "irregular_keys");
}

TEST(Regularity, FindsOneLayerWhoseSourcesChangePlaces) {
  TabledLoad load;
  for (int layer = 0; layer < 3; ++layer) {
    const Origins k = load.AddSource(fmt::format("{}.k", layer), {2});
    const Origins v = load.AddSource(fmt::format("{}.v", layer), {2});
    load.Put(0, fmt::format("{}.key", layer), layer == 1 ? v : k);
    load.Put(0, fmt::format("{}.value", layer), layer == 1 ? k : v);
  }
  EXPECT_EQ(FaultOf(load), "irregular_keys");
}

TEST(Regularity, AllowsAFlatBufferThatIsCutAnywhere) {
  for (int world = 1; world <= 8; ++world) {
    TabledLoad load;
    Origins flat = {{0}};
    for (const char* key : {"0.weight", "0.bias", "1.weight", "1.bias", "2.weight", "2.bias"})
      flat = flat.Above(load.AddSource(key, {std::string(key).ends_with("bias") ? 3 : 9}));
    const int64_t each = (flat.shape[0] + world - 1) / world;
    for (int rank = 0; rank < world; ++rank) load.Put(rank, "flat", flat.Slice(rank * each, each));
    EXPECT_EQ(FaultOf(load), "none") << world;
  }
}

TEST(Regularity, HoldsABiasToTheRowsOfItsWeight) {
  for (const int shift : {0, 1}) {
    TabledLoad load;
    const Origins weight = load.AddSource("k.weight", {2, 3});
    const Origins bias = load.AddSource("k.bias", {2});
    for (int rank = 0; rank < 2; ++rank) {
      load.Put(rank, "k.weight", weight.Slice(rank, 1));
      load.Put(rank, "k.bias", bias.Slice(rank ^ shift, 1));
    }
    EXPECT_EQ(FaultOf(load), shift == 0 ? "none" : "bias_apart");
  }
}

TEST(Regularity, FindsWeightsThatWereJoinedBeforeTheyWereCut) {
  TabledLoad load;
  const Origins gate = load.AddSource("gate.weight", {2, 2});
  const Origins both = gate.Above(load.AddSource("up.weight", {2, 2}));
  const Origins down = load.AddSource("down.weight", {2, 2});
  for (int64_t rank = 0; rank < 2; ++rank) {
    load.Put(static_cast<int>(rank), "w13", both.Slice(2 * rank, 2));
    load.Put(static_cast<int>(rank), "w2", down.Slice(rank, 1));
  }
  EXPECT_EQ(FaultOf(load), "irregular_ranks");
}

TEST(Conservation, TakesNoShortCopyOfATiedHeadForPadding) {
  TabledLoad load;
  const Origins table = load.AddSource("embed", {3, 2});
  load.Put(0, "embed", table);
  load.Put(1, "head", table.Rows({0, 1, -1}, kLeftAlone));
  EXPECT_EQ(FaultOf(load), "unwritten");
}

TEST(RecordedMap, ShowsAChangeAsAChangedRule) {
  const TraceMap recorded = RowsOnRanks(4, {0, 2}, 2).Map();
  EXPECT_FALSE(CompareMaps(recorded, RowsOnRanks(4, {0, 2}, 2).Map(7)));
  EXPECT_EQ(Explain(CompareMaps(recorded, RowsOnRanks(4, {2, 0}, 2).Map()).value()).message,
            "recorded: rank r: w = w[2r:2r+2]\nmap: rank r: w = w[2-2r:4-2r]");
}

}  // namespace
}  // namespace shardcheck
