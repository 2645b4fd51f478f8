#pragma once

#include <string>
#include <vector>

#include "harness/checkpoint/tools/result.h"

namespace shardcheck {

// For each entry of the checkpoint.
struct Inspection {
  // As FindTies gives them.
  std::vector<size_t> ties;
  // Empty unless the values were read.
  std::vector<NonFinite> non_finite;
};

// Finds holes and overlaps and, if it `reads_values`, replicas that differ and NaNs. Infinities are
// only noted, since masks are made of them.
Inspection Inspect(const Checkpoint& checkpoint, bool reads_values, const OnProgress& progress,
                   CheckpointResult& result);

// "whole", "3 shards along dimension 0, 2 replicas".
std::string DescribeSharding(const StoredTensor& tensor);

}  // namespace shardcheck
