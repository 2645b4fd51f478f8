#include "harness/protocol/packed.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

TEST(PackHoldings, KeepsEveryLayoutAndField) {
  const std::vector<Layout> layouts = {
      Whole{}, Segments{1, {{4, 2}, {0, 0}}},
      OnMesh{
          {2, 3, 1}, Shape{1, 2, 0}, {Shard{-1, 2}, Partial{Partial::Reduce::kMin}, Replicate{}}},
      OnMesh{{2}, std::nullopt, {Shard{0}}}};
  for (const Layout& layout : layouts) {
    Holding holding = HoldWhole("w", VectorOf({1, 2}));
    holding.layout = layout;
    holding.address = UINT64_MAX;
    const std::vector<Holding> unpacked =
        UnpackHoldings(PackHoldings({{.key = "m", .meta = true, .contiguous = false}, holding}));
    ASSERT_EQ(unpacked.size(), 2U);
    EXPECT_TRUE(unpacked[0].meta && !unpacked[0].contiguous && !unpacked[0].local);
    EXPECT_EQ(unpacked[1].key, "w");
    EXPECT_EQ(unpacked[1].layout, layout);
    EXPECT_EQ(unpacked[1].address, UINT64_MAX);
    EXPECT_EQ(unpacked[1].local, holding.local);
  }
}

TEST(UnpackHoldings, NeverReadsPastTheEnd) {
  const std::string bytes = PackHoldings({HoldWhole("w", VectorOf({1, 2}))});
  for (size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_THROW(UnpackHoldings(bytes.substr(0, size)), std::logic_error) << size;
  }
}

}  // namespace
}  // namespace shardcheck
