// What the judges of a map share.
#pragma once

#include <vector>

#include "harness/judge/verdict.h"
#include "harness/trace/map.h"

namespace shardcheck {

// What `tensor` holds at `position`. Its source is empty if that is no element of one.
Landing LandingAt(const TraceMap& map, const MappedTensor& tensor, int64_t position);

// A finding of the step "load", with the rules of the tensors that are named like `shown`. Its keys
// and ranks are those of the landings, unless they are set afterwards.
Finding MapFinding(Code code, const TraceMap& map, const std::vector<const MappedTensor*>& shown,
                   MapFault fault);

// A tensor, and a position in it.
using Place = std::pair<const MappedTensor*, int64_t>;
// A finding that shows those tensors, and what each holds there.
Finding FindingAt(Code code, const TraceMap& map, const std::vector<Place>& places);

// The most elements for which a judge asks MappedTensor::Origins for all. Each takes 16 bytes.
inline constexpr int64_t kOriginsMax = 1 << 22;
// A step for MappedTensor::Origins that visits a bounded number of elements, in every column.
int64_t SamplingStep(const MappedTensor& tensor);

}  // namespace shardcheck
