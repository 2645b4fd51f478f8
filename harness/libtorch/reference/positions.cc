#include "shardcheck/positions.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "harness/core/tensor/tensor.h"
#include "harness/libtorch/reference/require.h"
#include "harness/libtorch/reference/resampler.h"
#include "shardcheck/sharding.h"

namespace shardcheck {
namespace {

// Output i of m samples the n inputs at i * (n - 1) / (m - 1). This does not call torch's
// interpolation, which is what the code under test will call.
at::Tensor ResampleAxis(const at::Tensor& grid, int64_t dim, int64_t length) {
  const int64_t steps = std::max<int64_t>(length - 1, 1);
  std::vector<at::Tensor> slices;
  for (int64_t i = 0; i < length; ++i) {
    const auto [below, rest] = std::lldiv(i * (grid.size(dim) - 1), steps);
    at::Tensor slice = grid.select(dim, below);
    if (rest != 0) {
      const double weight = static_cast<double>(rest) / static_cast<double>(steps);
      slice = slice * (1 - weight) + grid.select(dim, below + 1) * weight;
    }
    slices.push_back(slice);
  }
  return at::stack(slices, dim);
}

at::Tensor ResampleBilinear(const at::Tensor& grid, int64_t side) {
  return ResampleAxis(ResampleAxis(grid, 0, side), 1, side);
}

// g, for a table of N = g * g + 1 tokens; 0 if there is none.
int64_t PatchSide(int64_t tokens) {
  const int64_t side = std::llround(std::sqrt(static_cast<double>(tokens - 1)));
  return side * side == tokens - 1 ? side : 0;
}

void CheckTableShape(PositionTable kind, const Shape& shape, bool is_target) {
  const auto require = [&](bool condition, const char* problem) {
    if (condition) return;
    Refuse(is_target ? "the target" : "the table", " has shape ", Describe(shape), ", but ",
           problem);
  };
  if (kind == PositionTable::kLocal) {
    require(shape.size() == 2, "a local table is [tokens, width]");
  } else {
    require(shape.size() == 4, "a global or tile table is [tiles, tiles, tokens, width]");
    require(shape[0] == shape[1] || (kind == PositionTable::kGlobal && !is_target),
            "its two tile axes must be equal");
  }
  require(*std::min_element(shape.begin(), shape.end()) > 0, "every size must be positive");
  const int64_t tokens = shape[shape.size() - 2];
  if (kind == PositionTable::kTile) {
    require(tokens == 1, "a tile table has one token for each tile");
  } else {
    require(PatchSide(tokens) > 0, "its tokens must be CLS and a square grid of patches");
  }
}

at::Tensor ResizeGlobal(const GridResampler& resample, const at::Tensor& table,
                        const Shape& target) {
  const int64_t down = table.size(0);
  const int64_t across = table.size(1);
  const int64_t side = PatchSide(table.size(2));
  const int64_t width = table.size(3);
  const int64_t new_tiles = target[0];
  const int64_t new_side = PatchSide(target[2]);
  // Patch (p, q) of tile (a, b) lies at (a * side + p, b * side + q) of the mosaic.
  const at::Tensor mosaic = table.slice(2, 1)
                                .reshape({down, across, side, side, width})
                                .transpose(1, 2)
                                .reshape({down * side, across * side, width});
  const at::Tensor patches = resample(mosaic, new_tiles * new_side)
                                 .reshape({new_tiles, new_side, new_tiles, new_side, width})
                                 .transpose(1, 2)
                                 .flatten(2, 3);
  return at::cat({resample(table.select(2, 0), new_tiles).unsqueeze(2), patches}, 2);
}

}  // namespace

at::Tensor ResizePositionsBy(const GridResampler& resample, PositionTable kind,
                             const at::Tensor& table, const Shape& target) {
  RequireValues(table, "the table");
  Require(table.is_floating_point(), "a position table must be floating-point, not ",
          table.scalar_type());
  CheckTableShape(kind, table.sizes().vec(), /*is_target=*/false);
  CheckTableShape(kind, target, /*is_target=*/true);
  Require(table.size(-1) == target.back(), "the table has width ", table.size(-1),
          ", but the target has width ", target.back());

  const at::Tensor precise = table.detach().cpu().to(at::kDouble);
  at::Tensor resized;
  if (kind == PositionTable::kLocal) {
    // A single tile's mosaic is its grid, and its CLS token stays as it is.
    const Shape one_tile = {1, 1, target[0], target[1]};
    resized = ResizeGlobal(resample, precise.unsqueeze(0).unsqueeze(0), one_tile);
  } else if (kind == PositionTable::kGlobal) {
    resized = ResizeGlobal(resample, precise, target);
  } else {
    resized = resample(precise.select(2, 0), target[0]);
  }
  return resized.reshape(target).to(table.scalar_type()).contiguous().to(table.device());
}

at::Tensor ResizePositions(PositionTable kind, const at::Tensor& table, const Shape& target) {
  return ResizePositionsBy(ResampleBilinear, kind, table, target);
}

LocalTensor ResizePositions(const Context& context, PositionTable kind, const LocalTensor& table,
                            const Shape& target) {
  const at::Tensor resized = ResizePositions(kind, Gather(context, table), target);
  Require(!std::holds_alternative<Segments>(table.layout),
          "segments do not say which part of a resized table a rank should hold");
  if (const auto* layout = std::get_if<OnMesh>(&table.layout)) return Distribute(resized, *layout);
  return {resized, target, Whole{}};
}

}  // namespace shardcheck
