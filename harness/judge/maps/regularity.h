// Whether ranks, and keys that differ only by a number, follow one rule.
#pragma once

#include "harness/judge/maps/fault.h"

namespace shardcheck {

// The finding's landings cannot all hold in a regular map.
std::optional<Finding> FindIrregularity(const TraceMap& map);

}  // namespace shardcheck
