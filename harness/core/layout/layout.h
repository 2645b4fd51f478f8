#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "harness/core/layout/indices.h"
#include "harness/core/tensor/tensor.h"
#include "shardcheck/placement.h"

namespace shardcheck {

// Consecutive elements of the flattened tensor, as FSDP1 keeps them.
struct FlatRun {
  int64_t start = 0;
  bool operator==(const FlatRun&) const = default;
};

// A ShardedTensor's shard. Its sizes are the local tensor's.
struct Box {
  Shape offsets;
  bool operator==(const Box&) const = default;
};

// Any elements of the flattened tensor, as a trace found them. Ranks may overlap.
struct Scattered {
  Indices positions;
  // The rank's own tensors that have them, each with their positions in it, in the same order.
  std::vector<std::pair<std::string, Indices>> stored;
  bool operator==(const Scattered&) const = default;
};

struct UnknownLayout {
  std::string what;
  bool operator==(const UnknownLayout&) const = default;
};

// How one rank's local tensor relates to the global one.
using Layout = std::variant<Whole, OnMesh, FlatRun, Box, Segments, UnknownLayout, Scattered>;

// "a DTensor [Shard(0)] on mesh [2]".
std::string Describe(const Layout& layout);

// Part of a tensor: the product of one list of indices for each dimension, in local storage order.
struct Region {
  // The tensor's shape, or its element count alone where the part is a flat run.
  Shape whole;
  std::vector<Indices> indices;

  Shape LocalShape() const;
  // The row-major position in the whole of local element `index`.
  int64_t Position(int64_t index) const;
  bool operator==(const Region&) const = default;
};

// How a strided shard is cut. All three agree where every cut is even.
enum class Striding : uint8_t {
  // The split factors only say in which order the axes cut: FSDP2 cuts what tensor parallelism left
  // a rank, and records a strided shard before a plain one.
  kAsOrder,
  // The dimension is cut into parts, and each part among the ranks: DTensor from torch 2.10.
  kEachPart,
  // It is cut once, into a piece for each part and rank: DTensor up to torch 2.9.
  kAllAtOnce,
};

// The mesh's axes in the order that the split factors stand for. Nothing if they stand for none, as
// a lone strided shard's does not. Requires one placement for each axis.
std::optional<Shape> OrderOfSplitFactors(const OnMesh& layout);

// The same mesh, coordinate and placements, with their axes in `order`.
OnMesh Reordered(const OnMesh& layout, const Shape& order);

// The part of a tensor of `shape` that a rank of a mesh owns. Nothing if the layout does not fit
// the shape, or cannot be cut that way.
std::optional<Region> MeshRegion(const OnMesh& layout, const Shape& shape, Striding striding);

// The part of a tensor of `shape` that a rank owns. `local_shape` gives the extent of a FlatRun or
// a Box, and tells FSDP2's uneven strided shards from DTensor's. Nothing if the layout is unknown
// or does not fit the shape.
std::optional<Region> OwnedRegion(const Layout& layout, const Shape& shape,
                                  const Shape& local_shape);

// The row-major spans of the whole that make up `region`, in local storage order.
std::vector<Span> Spans(const Region& region);

// Copies `region` out of the whole `tensor`. A streamed tensor's part is streamed.
Tensor Extract(const Tensor& tensor, const Region& region);

}  // namespace shardcheck
