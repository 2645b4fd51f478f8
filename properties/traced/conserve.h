// Traces a mapping's load, and judges the map, a second load and the way back.
#pragma once

#include "properties/plan/attempt.h"

namespace shardcheck {

// Requires a case that `lab` admits.
Attempt CheckConservation(const Lab& lab, const Case& test_case);

}  // namespace shardcheck
