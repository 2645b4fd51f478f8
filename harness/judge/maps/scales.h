// Whether a quantised element and its scale come from the same block of the source.
#pragma once

#include "harness/judge/maps/fault.h"

namespace shardcheck {

// Holds each element, times its scale if it has one, to its source's, likewise. So it covers loads
// that move, make and undo a quantisation. Notes the tensors whose scales it cannot find.
Verdict JudgeScales(const TraceMap& map);

}  // namespace shardcheck
