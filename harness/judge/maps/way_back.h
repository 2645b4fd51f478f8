// Whether a mapping's save undoes its load.
#pragma once

#include "harness/judge/maps/fault.h"

namespace shardcheck {

// Holds `saved` to the checkpoint that was `sent`. What the map only moves must come back bit for
// bit, as the destination's dtype holds it. A save may leave out `drops`, and all but one of tied
// keys.
Verdict JudgeWayBack(const TraceMap& map, const State& sent, const Report& saved,
                     const Names& drops, const std::vector<ToleranceRule>& rules);

}  // namespace shardcheck
