#pragma once

#include <rapidcheck.h>

#include <vector>

#include "shardcheck/draws.h"

// rapidcheck generators. They ignore rapidcheck's size, so the first cases are as varied as the
// last, and they shrink within their limits. Impossible limits throw std::invalid_argument at once.

namespace shardcheck {

// A shape, a mesh and placements that fit both, and that shrink together.
inline rc::Gen<ShardedShape> ShardedShapes(const DrawLimits& limits = {}) {
  CheckDrawLimits(limits);
  return [limits](const rc::Random& random, int /*size*/) {
    const auto simpler = [limits](const ShardedShape& drawn) {
      return rc::seq::fromContainer(SimplerShardedShapes(drawn, limits));
    };
    return rc::shrinkable::shrinkRecur(DrawShardedShape(rc::Random(random).next(), limits),
                                       simpler);
  };
}

// Uses the limits on dimensions and lengths.
inline rc::Gen<Shape> Shapes(DrawLimits limits = {}) {
  limits.world_min = limits.world_max = limits.axes_min = limits.axes_max = 1;
  return rc::gen::map(ShardedShapes(limits), [](const ShardedShape& drawn) { return drawn.shape; });
}

// Uses the limits on the world and axes.
inline rc::Gen<Shape> Meshes(DrawLimits limits = {}) {
  limits.dims_min = limits.dims_max = 0;
  limits.partial = false;
  return rc::gen::map(ShardedShapes(limits),
                      [](const ShardedShape& drawn) { return drawn.sharding.mesh; });
}

// One placement for each of `axes`, for a tensor of `dims` dimensions. Uses `strided` and
// `partial`.
inline rc::Gen<std::vector<Placement>> Placements(int dims, int axes, DrawLimits limits = {}) {
  limits.dims_min = limits.dims_max = dims;
  limits.axes_min = limits.axes_max = axes;
  limits.length_min = limits.length_max = limits.world_min = limits.world_max = 1;
  return rc::gen::map(ShardedShapes(limits),
                      [](const ShardedShape& drawn) { return drawn.sharding.placements; });
}

}  // namespace shardcheck
