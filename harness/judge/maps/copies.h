// Whether the elements of a tensor are copied equally often.
#pragma once

#include "harness/judge/maps/fault.h"

namespace shardcheck {

// A fused source may have parts of its own with more copies, as K and V have beside Q, if ranks
// hold those in the same place.
std::optional<Finding> FindUnequalCopies(const TraceMap& map);

}  // namespace shardcheck
