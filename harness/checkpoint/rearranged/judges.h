// The verdict on what was placed.
#pragma once

#include "harness/checkpoint/rearranged/leftovers.h"

namespace shardcheck::rearranged {

// Reports the leftovers that have no excuse, and notes the others.
void JudgeLeftovers(const std::vector<Leftover>& leftovers, const Board& board,
                    CheckpointResult& result);

// Reports the odd ones out among keys that differ only by numbers. How a tensor is arranged is not
// held against it while it has a leftover with no excuse, which explains that.
void JudgeRegularity(const std::vector<Leftover>& leftovers, const Board& board,
                     CheckpointResult& result);

}  // namespace shardcheck::rearranged
