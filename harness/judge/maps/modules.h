// Whether the tensors of one module are cut in ways that go together.
#pragma once

#include "harness/judge/maps/fault.h"

namespace shardcheck {

// A bias whose elements belong to other rows than those of its weight.
std::optional<Finding> FindBiasApart(const TraceMap& map);

// Weights that were joined before they were cut, so that ranks have different ones of them,
// although the ranks share a neighbour of those weights.
std::optional<Finding> FindJoinedBeforeCut(const TraceMap& map);

}  // namespace shardcheck
