#include "harness/trace/rules.h"

#include "harness/trace/row_orders.h"
#include "tests/unit/expect.h"
#include "tests/unit/maps.h"

namespace shardcheck {
namespace {

using testing::ElementsAre;

TEST(MapRules, ALlamaOf32LayersOnFourRanksHasFew) {
  TabledLoad load;
  const auto put = [&](const std::string& key, const std::function<Origins(int64_t)>& part) {
    for (int rank = 0; rank < 4; ++rank) load.Put(rank, key, part(rank));
  };
  for (const char* key : {"embed", "head"}) {
    const Origins table = load.AddSource(key, {10, 4});
    put(key, [&](int64_t rank) { return table.Slice(4 * rank, 4); });
  }
  for (int layer = 0; layer < 32; ++layer) {
    const auto add = [&](const char* name, const Shape& shape) {
      return load.AddSource(fmt::format("layers.{}.{}", layer, name), shape);
    };
    const auto key = [&](const char* name) { return fmt::format("blocks.{}.{}", layer, name); };
    const Origins q = add("q", {16, 4}).Rows(RotaryOrders(16, 4, 16)[0].rows);
    const Origins k = add("k", {8, 4}).Rows(RotaryOrders(8, 4, 8)[0].rows);
    const Origins v = add("v", {8, 4});
    put(key("qkv"), [&](int64_t r) {
      return q.Slice(4 * r, 4).Above(k.Slice(r / 2 * 4, 4)).Above(v.Slice(r / 2 * 4, 4));
    });
    const Origins gate = add("gate", {8, 4});
    const Origins up = add("up", {8, 4});
    put(key("w13"), [&](int64_t r) { return gate.Slice(2 * r, 2).Above(up.Slice(2 * r, 2)); });
    for (const char* name : {"o", "down"}) {
      const Origins columns = add(name, {4, 8}).Transposed();
      put(key(name), [&](int64_t r) { return columns.Slice(2 * r, 2).Transposed(); });
    }
    for (const char* name : {"norm1", "norm2"}) {
      const Origins norm = add(name, {4});
      put(key(name), [&](int64_t) { return Origins(norm); });
    }
  }
  const Names rules = DescribeRules(load.Map());
  EXPECT_LE(rules.size(), 20);
  const char* const shared_heads =
      "rank r: blocks.{i}.qkv[8:12] = layers.{i}.v[4(r//2):4(r//2)+4] for i<32 (fused, replicated)";
  EXPECT_THAT(rules, testing::IsSupersetOf(
                         {"rank r: blocks.{i}.w13[2:4] = layers.{i}.up[2r:2r+2] for i<32 (fused)",
                          shared_heads, "rank r: blocks.{i}.o = layers.{i}.o[:, 2r:2r+2] for i<32",
                          "every rank: blocks.{i}.norm1 = layers.{i}.norm1 for i<32 (replicated)",
                          "rank 2: embed[2:4] = 0 (padded)"}));
}

TEST(MapRules, NameTransposesAndPermutations) {
  TabledLoad load;
  load.Put(0, "t", load.AddSource("w", {3, 2}).Transposed());
  load.Put(0, "p", load.AddSource("q", {8, 2}).Rows(RotaryOrders(8, 4, 8)[0].rows));
  load.Put(0, "s", load.AddSource("h", {4, 2}).Rows({2, 3, 0, 1}));
  EXPECT_THAT(
      DescribeRules(load.Map()),
      ElementsAre("rank 0: t = w (transposed)",
                  "rank 0: p[4a+2b+c] = q[4a+b+2c] for a<2, b<2, c<2 (interleaved by heads)",
                  "rank 0: s[2a+b] = h[2-2a+b] for a<2, b<2 (swapped)"));
}

TEST(MapRules, NumberAStagesLayersByItsRank) {
  TabledLoad load;
  for (int layer = 0; layer < 6; ++layer)
    load.Put(layer / 3, fmt::format("stage.{}.w", layer % 3),
             load.AddSource(fmt::format("layers.{}.w", layer), {2}));
  EXPECT_THAT(DescribeRules(load.Map()),
              ElementsAre("rank r: stage.{i}.w = layers.{3r+i}.w for i<3"));
}

}  // namespace
}  // namespace shardcheck
