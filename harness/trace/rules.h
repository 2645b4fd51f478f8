// A map as rules that a person can read.
#pragma once

#include <functional>

#include "harness/trace/map.h"

namespace shardcheck {

using TensorFilter = std::function<bool(const MappedTensor&)>;

// "rank r: blocks.{i}.w13[0:2] = layers.{i}.gate.weight[2r:2r+2] for i<32 (fused)". Ranks, and the
// numbers in keys, become variables. A null filter keeps all tensors but those that are no part of
// the state and never change. A map whose world is 0 is between two files, and names no ranks.
Names DescribeRules(const TraceMap& map, const TensorFilter& keeps = nullptr);

// Elements of one tensor. `rank` is -1 for a tensor of the source.
struct TensorPart {
  int rank;
  std::string key;
  Shape shape;
  // The first coordinate is the position.
  Lattice where;
};

// "layers.{i}.up.weight[2:4] for i<32", and "... on rank 1".
Names DescribeParts(const std::vector<TensorPart>& parts, int world);

}  // namespace shardcheck
