#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "harness/formats/torch_tensor.h"
#include "harness/layout/layout.h"

namespace shardcheck {

// A pickled DTensorSpec.
struct MeshSpec {
  OnMesh layout;
  // The mesh's axes, in the order in which their placements apply.
  Shape order;
  // Of the mesh that this one was sliced from. 0 if none is recorded.
  int64_t root_ranks = 0;
};

// Throws BadInput.
std::variant<MeshSpec, Unreadable> ReadMeshSpec(Pickled spec, size_t dimensions);

// FSDP2 cuts what tensor parallelism left a rank, and records a strided shard before a plain one.
// This is the spec that says so. It differs from the recorded one only for uneven sizes.
MeshSpec Nested(MeshSpec spec);

// Cuts a rank's local tensor into boxes of the whole. Nothing if it has another shape than the spec
// gives it. It is OwnedRegion with runs for lists of indices, which for a checkpoint are too long.
std::optional<std::vector<Chunk>> PlaceOnMesh(const MeshSpec& spec, const Shape& shape,
                                              const Chunk& local, int64_t width);

}  // namespace shardcheck
