#pragma once

#include <map>
#include <vector>

#include "harness/checkpoint/formats/torch_tensor.h"
#include "harness/core/layout/layout.h"

namespace shardcheck {

// The sizes of a pickled DeviceMesh's axes. Throws BadInput.
Shape MeshShape(Pickled mesh);

// A process group sorts its ranks. Where a mesh lists them in another order, collectives place a
// shard by the group and checkpoints by the mesh, so a file does not tell which one a rank holds.
class MeshRanks {
 public:
  // `file` must outlive it.
  explicit MeshRanks(const TorchFile& file) : file_(file) {}

  // Whether the two orders are the same along each axis of `layout` that shards. Requires the
  // layout of `mesh`, one of the file's. Throws BadInput.
  bool AreInGroupOrder(Pickled mesh, const OnMesh& layout);

 private:
  const TorchFile& file_;
  // For each mesh by its id, whether each axis is in order.
  std::map<uint32_t, std::vector<bool>> sorted_;
};

}  // namespace shardcheck
