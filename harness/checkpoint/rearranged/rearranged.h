#pragma once

#include "harness/checkpoint/tools/result.h"

namespace shardcheck {

// Finds from their values where each of ACTUAL's elements lies in EXPECTED, and judges that map.
// Throws BadInput if a file is damaged.
void DiffRearranged(const Checkpoint& expected, const Checkpoint& actual,
                    const OnProgress& progress, CheckpointResult& result);

}  // namespace shardcheck
