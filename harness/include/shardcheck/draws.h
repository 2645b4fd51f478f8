#pragma once

#include <cstdint>
#include <iosfwd>
#include <vector>

#include "shardcheck/sharding.h"

// Random sharded shapes and their simplifications, for any test framework.
// shardcheck/generators.h wraps these for rapidcheck.

namespace shardcheck {

// Bounds are inclusive.
struct DrawLimits {
  int dims_min = 1;
  int dims_max = 4;
  int64_t length_min = 0;
  int64_t length_max = 9;
  // The ranks in the mesh.
  int world_min = 1;
  int world_max = 8;
  int axes_min = 1;
  int axes_max = 3;
  bool strided = true;
  // All Partial axes of one draw have the same reduction.
  bool partial = true;
};

// The sharding always fits the shape.
struct ShardedShape {
  Shape shape;
  Sharding sharding;
  bool operator==(const ShardedShape&) const = default;
};

std::ostream& operator<<(std::ostream& stream, const ShardedShape& drawn);

// Throws std::invalid_argument if nothing is within `limits`.
void CheckDrawLimits(const DrawLimits& limits);

// Favours uneven and empty shards. A seed gives the same draw on every platform.
ShardedShape DrawShardedShape(uint64_t seed, const DrawLimits& limits = {});

// Draws within `limits` that are one step simpler: fewer axes and dimensions first, then plainer
// placements, then smaller sizes. Taking such steps always comes to an end.
std::vector<ShardedShape> SimplerShardedShapes(const ShardedShape& drawn,
                                               const DrawLimits& limits = {});

}  // namespace shardcheck
