#pragma once

#include <ATen/core/Tensor.h>

#include <iosfwd>
#include <vector>

#include "shardcheck/context.h"
#include "shardcheck/placement.h"
#include "shardcheck/state.h"

// Splits tensors as DTensor does, and puts them together again. Bad arguments, and parts that do
// not make up a tensor, throw std::invalid_argument. Results are contiguous copies, on the device
// of their input.

namespace shardcheck {

// A layout for all ranks at once. Ranks fill the mesh in row-major order.
struct Sharding {
  Shape mesh;
  // One for each mesh axis.
  std::vector<Placement> placements;

  // The ranks in the mesh.
  int world() const;
  // Ranks from world() on are outside the mesh.
  OnMesh AtRank(int rank) const;
  bool operator==(const Sharding&) const = default;
};

std::ostream& operator<<(std::ostream& stream, const Sharding& sharding);

// The part of `whole` that one rank holds. It does not communicate.
//
// Along a Partial axis, a floating-point sum gives each rank an equal share, which may round. An
// integer sum or a product gives the value to the first rank and the identity to the others. Other
// reductions give the value to all. Only sums and averages may be mixed.
LocalTensor Distribute(const at::Tensor& whole, const OnMesh& layout);
LocalTensor Distribute(const at::Tensor& whole, const Segments& layout);

// The tensor that `parts` make up, where parts[r] is rank r's. Partial terms are reduced in double
// precision. Refuses holes, overlaps, local tensors of the wrong shape and replicas that differ.
at::Tensor Reassemble(const std::vector<LocalTensor>& parts);

// Reassembles on every rank. All ranks of the world call it, even those outside the mesh. If the
// parts do not fit, all throw the same error.
at::Tensor Gather(const Context& context, const LocalTensor& part);

// Gathers every key. All ranks must have the same keys.
StateDict Gather(const Context& context, const LocalStateDict& parts);

}  // namespace shardcheck
