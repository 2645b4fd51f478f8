#pragma once

#include "harness/checkpoint/tools/result.h"

namespace shardcheck {

// If at least half of each side's tensors have keys that the other side lacks, and a plain `diff`
// has not paired them, notes --rearranged and the --rename rules that would pair more keys. It
// reads a few values of each tensor.
void SuggestRearranged(const Checkpoint& expected, const Checkpoint& actual,
                       CheckpointResult& result);

}  // namespace shardcheck
