// Looks for the change to a map that makes a mapping's outputs agree.
#pragma once

#include "properties/plan/attempt.h"

namespace shardcheck {

// Whether the ranks' report of that name is right.
using OutputJudge = std::function<bool(const Evidence&, const std::string& name)>;

// Runs the ranks' steps of `plan`, which load `sent`, and then tries the usual mistakes' opposites
// on the destination's tensors. Returns a sentence for the first that `agrees`, or else nothing.
std::string FindMend(const Lab& lab, const TraceMap& map, const State& sent, const Plan& plan,
                     const OutputJudge& agrees);

}  // namespace shardcheck
