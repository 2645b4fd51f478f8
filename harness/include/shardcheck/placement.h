#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

namespace shardcheck {

using Shape = std::vector<int64_t>;

struct Replicate {
  bool operator==(const Replicate&) const = default;
};

// Cuts `dim` into pieces of ceil(length / ranks); late pieces are short or empty. With a
// `split_factor` it first cuts `dim` into that many parts, and a rank takes its piece of each.
struct Shard {
  int64_t dim = 0;
  int64_t split_factor = 1;
  bool operator==(const Shard&) const = default;
};

// The ranks along the axis hold terms that reduce to the value.
struct Partial {
  enum class Reduce : uint8_t { kSum, kAverage, kMax, kMin, kProduct };
  Reduce reduce = Reduce::kSum;
  bool operator==(const Partial&) const = default;
};

using Placement = std::variant<Replicate, Shard, Partial>;

// A plain tensor.
struct Whole {
  bool operator==(const Whole&) const = default;
};

// A DTensor. Placements apply left to right, one for each mesh axis.
struct OnMesh {
  Shape mesh;
  // Nothing for a rank outside the mesh.
  std::optional<Shape> coordinate;
  std::vector<Placement> placements;
  bool operator==(const OnMesh&) const = default;
};

// Consecutive indices of one dimension.
struct Segment {
  int64_t start = 0;
  int64_t count = 0;
  bool operator==(const Segment&) const = default;
};

// The local tensor is these segments of `dim`, one after another, as a rank's share of a fused
// tensor is. Ranks that hold the very same segment are replicas of it, whatever else they hold.
// Any other overlap is a fault.
struct Segments {
  int64_t dim = 0;
  std::vector<Segment> segments;
  bool operator==(const Segments&) const = default;
};

}  // namespace shardcheck
