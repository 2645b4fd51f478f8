#pragma once

#include <string>
#include <variant>
#include <vector>

#include "harness/core/layout/layout.h"

namespace shardcheck {

// One rank's share of a tensor.
struct LocalShard {
  int rank;
  const Layout* layout;
  const Tensor* local;
};

// Values for one region of the whole. Replicas stay separate pieces, so each is checked.
struct Piece {
  // Several where the piece is the reduction of their Partial terms.
  std::vector<int> ranks;
  Region region;
  Tensor values;
};

// The shards do not make up a tensor.
struct Misfit {
  std::vector<int> ranks;
  std::string problem;
};

// Places every shard in a tensor of `shape`, and reduces Partial terms. Finds local tensors of the
// wrong size, holes, and overlaps other than whole replicas. Requires known layouts, in rank order.
std::variant<std::vector<Piece>, Misfit> Assemble(const Shape& shape,
                                                  const std::vector<LocalShard>& shards);

}  // namespace shardcheck
