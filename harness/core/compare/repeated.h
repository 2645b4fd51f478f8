#pragma once

#include "harness/core/compare/causes.h"

namespace shardcheck {

// Merging ranks' files repeats a tensor once for each rank where it takes replicas for shards, or
// reads one rank's shard in place of each.

// For tensors of different shapes, where one is whole copies of the other, joined along one
// dimension or stacked.
MaybeCause FindRepetition(const TensorSource& expected, const TensorSource& actual,
                          const Tolerance& tolerance);

// The expected values before the first wrong one, repeated to fill the shape. Nothing unless they
// are one of several equal shards. `expected` must outlive the result.
std::optional<Lookalike> FirstShardRepeated(const TensorSource& expected, int64_t first_wrong);

}  // namespace shardcheck
