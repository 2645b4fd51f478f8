// Whether a destination holds the parts of the checkpoint that it says it holds.
#pragma once

#include "harness/judge/maps/fault.h"

namespace shardcheck {

// The parts in one rank's report. `start` and `shape` are empty where the rank gave none.
std::vector<DeclaredPart> DecodeDeclaredParts(const Report& report);

// `parts` has each rank's claims. An empty `start` is the tensor's first element, and an empty
// `shape` reaches its last. What lies past the end of its source must hold nothing of the
// checkpoint.
Verdict JudgeDeclaredParts(const TraceMap& map,
                           const std::vector<std::vector<DeclaredPart>>& parts);

}  // namespace shardcheck
