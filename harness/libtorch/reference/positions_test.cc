#include "shardcheck/positions.h"

#include <ATen/ops/upsample_bilinear2d.h>

#include "harness/libtorch/reference/resampler.h"
#include "harness/libtorch/reference/test_support.h"
#include "shardcheck/sharding.h"

namespace shardcheck {
namespace {

using TableResizer = std::function<at::Tensor(PositionTable, const at::Tensor&, const Shape&)>;

PositionTable GoldenTable(const GoldenCase& golden) {
  const auto table = golden.Fact<std::string>("table");
  if (table == "local") return PositionTable::kLocal;
  return table == "global" ? PositionTable::kGlobal : PositionTable::kTile;
}

Closeness GoldenCloseness(const GoldenCase& golden) {
  const nlohmann::json& tolerance = golden.facts.at("tolerance");
  return {tolerance.at("rtol"), tolerance.at("atol")};
}

std::vector<std::string> ResizeDisagreements(const TableResizer& resize) {
  Disagreements disagreements;
  for (const GoldenCase* golden : GoldenCasesWith("resize", "kind", "whole")) {
    const at::Tensor resized =
        resize(GoldenTable(*golden), golden->Tensor("input"), golden->Fact<Shape>("target"));
    disagreements.Compare(*golden, golden->Tensor("output"), resized, GoldenCloseness(*golden));
  }
  return disagreements.found();
}

TableResizer ByTorchInterpolation(bool align_corners) {
  return std::bind_front(ResizePositionsBy, [=](const at::Tensor& grid, int64_t side) {
    const at::Tensor image = grid.permute({2, 0, 1}).unsqueeze(0);
    return at::upsample_bilinear2d(image, {side, side}, align_corners)[0].permute({1, 2, 0});
  });
}

TEST(ResizePositions, AgreesWithTorchtune) {
  const auto resize = [](PositionTable kind, const at::Tensor& table, const Shape& target) {
    at::Tensor resized = ResizePositions(kind, table, target);
    EXPECT_TRUE(resized.is_contiguous());
    return resized;
  };
  EXPECT_THAT(ResizeDisagreements(resize), IsEmpty());
}

TEST(ResizePositions, GoldensCatchAFlippedAlignCornersInEveryTableAndDType) {
  EXPECT_THAT(ResizeDisagreements(ByTorchInterpolation(true)), IsEmpty());
  const std::vector<std::string> caught = ResizeDisagreements(ByTorchInterpolation(false));
  for (const std::string table : {"local", "global", "tile"}) {
    for (const std::string dtype : {"float64", "float32", "float16", "bfloat16"}) {
      EXPECT_THAT(caught, Contains(AllOf(StartsWith(table), HasSubstr("-" + dtype + " differs"))));
    }
  }
}

TEST(ResizePositions, EqualShapesChangeNoBit) {
  const at::Tensor table = Counting({3, 3, 5, 2}).sqrt();
  EXPECT_THAT(ResizePositions(PositionTable::kGlobal, table, {3, 3, 5, 2}), TensorEq(table));
}

TEST(ResizePositions, RefusesWhatTorchtuneRefuses) {
  for (const GoldenCase* golden : GoldenCasesWith("resize", "kind", "refused")) {
    const auto target = golden->Fact<Shape>("target");
    EXPECT_REFUSED(ResizePositions(GoldenTable(*golden), golden->Tensor("input"), target),
                   "the table has")
        << golden->name;
  }
}

TEST(ResizePositions, RefusesTargetsThatNoModelHasAndIntegers) {
  using enum PositionTable;
  const at::Tensor table = Counting({2, 2, 5, 3});
  EXPECT_REFUSED(ResizePositions(kGlobal, table, {2, 3, 5, 3}), "tile axes must be equal");
  EXPECT_REFUSED(ResizePositions(kGlobal, table, {2, 2, 6, 3}), "square grid");
  EXPECT_REFUSED(ResizePositions(kGlobal, table, {0, 0, 5, 3}), "must be positive");
  EXPECT_REFUSED(ResizePositions(kLocal, table[0][0], {}), "the target has shape []");
  EXPECT_REFUSED(ResizePositions(kLocal, table[0][0].to(at::kLong), {5, 3}), "floating-point");
}

// torchtune's own shards go up to 8 ranks. Beyond that, its whole results are split here.
TEST(ResizeShardedPositions, AgreesWithTorchtune) {
  ASSERT_THAT(GoldenCases("resize"), Not(IsEmpty()));
  OnRanks([](const Context& context) {
    const bool recorded = context.world <= 8;
    for (const GoldenCase* golden :
         GoldenCasesWith("resize", "world", recorded ? context.world : 1)) {
      SCOPED_TRACE(golden->name);
      const Sharding sharding = {{context.world}, {Shard{golden->Fact<int64_t>("dim")}}};
      const OnMesh layout = sharding.AtRank(context.rank);
      const auto target = golden->Fact<Shape>("target");
      const LocalTensor table = Distribute(golden->Tensor("input").to(context.device), layout);
      const LocalTensor resized = ResizePositions(context, GoldenTable(*golden), table, target);
      const at::Tensor expected = recorded ? golden->Tensor("output" + std::to_string(context.rank))
                                           : Distribute(golden->Tensor("output0"), layout).local;
      EXPECT_THAT(resized.local, TensorNear(expected, GoldenCloseness(*golden)));
      EXPECT_EQ(resized.shape, target);
      EXPECT_TRUE(resized.layout == table.layout);
      EXPECT_EQ(resized.local.device(), table.local.device());
    }
  });
}

}  // namespace
}  // namespace shardcheck
