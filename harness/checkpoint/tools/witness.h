#pragma once

#include <string>
#include <vector>

#include "harness/checkpoint/tools/blocks.h"

namespace shardcheck {

// What a person needs to check a difference by hand. Each requires errors with a count above zero.

// Reads the two values with the worst error, and finds their files.
ValueErrors WitnessOfErrors(const Reading& reading, const Errors& errors);

// The ranks whose shards of `actual` hold wrong values. If it knows no ranks, those of `expected`.
std::vector<int> WrongRanks(const Reading& reading, const Errors& errors);

// "3 of 12 values differ; the worst is at [1, 2]: expected 0.5, found 0.25".
std::string DescribeErrors(const ValueErrors& values);

// Compares each replica in the checkpoint with the first, and adds a finding for each key that has
// differing ones. Values that are no tensors are left alone.
void CheckReplicas(const Checkpoint& checkpoint, const OnProgress& progress,
                   CheckpointResult& result);

}  // namespace shardcheck
