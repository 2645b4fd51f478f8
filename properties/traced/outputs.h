// Holds what a mapping's destination computes on every rank to what its source does on one device.
#pragma once

#include "properties/plan/attempt.h"

namespace shardcheck {

inline constexpr const char* kMappedOutputs = "outputs";

// Requires a case that `lab` admits.
Attempt CheckMappedOutputs(const Lab& lab, const Case& test_case);

// Whether the mapping has outputs, they depend on the tensors that are named like `sources`, and
// they agree. With `on_every_rank`, no rank may be without.
bool OutputsVouchFor(const Lab& lab, const Case& test_case, const Names& sources,
                     bool on_every_rank);

}  // namespace shardcheck
