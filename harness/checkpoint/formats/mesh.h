#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "harness/checkpoint/formats/mesh_ranks.h"
#include "harness/core/layout/layout.h"

namespace shardcheck {

// A pickled DTensorSpec, in the terms of layout.h.
struct MeshSpec {
  OnMesh layout;
  // The mesh's axes, in the order in which their placements apply.
  Shape order;
  // The ways in which the release that saved it cuts by such a spec; torch's own reading is first.
  // The right one is the first that gives every rank's local tensor its shape.
  std::vector<Striding> stridings;
  // Of the mesh that this one was sliced from. 0 if none is recorded.
  int64_t root_ranks = 0;
};

// Unreadable for a placement, a field, or an order of axes or ranks whose meaning is not known.
// Throws BadInput.
std::variant<MeshSpec, Unreadable> ReadMeshSpec(Pickled spec, size_t dimensions, MeshRanks& ranks);

// Cuts a rank's local tensor into boxes of the whole. Nothing if it has another shape than
// `region`. Throws BadInput if there would be too many.
std::optional<std::vector<Chunk>> PlaceInRegion(const Region& region, const Chunk& local,
                                                int64_t width);

}  // namespace shardcheck
