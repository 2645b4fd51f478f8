// Holds a load to another: to an earlier one of the same checkpoint, or to a recorded map.
#pragma once

#include "harness/judge/maps/fault.h"
#include "harness/trace/tracer.h"

namespace shardcheck {

// The elements in which two loads of one checkpoint differ, as a finding with `code`. Those that
// `map` has as constant or unwritten may differ.
std::optional<Finding> CompareLoads(const TraceMap& map, const RankReports& first,
                                    const RankReports& second, Code code);

// The elements in which an engine differs after a sync from a `cold` load of the trainer's weights.
// They are stale if one of the cold loads of `earlier` weights has them all.
std::optional<Finding> CompareSync(const TraceMap& map, const RankReports& cold,
                                   const RankReports& synced,
                                   const std::vector<RankReports>& earlier,
                                   const std::vector<ToleranceRule>& rules);

// Its landing is one of the recorded map's that no longer holds, or else a new one.
std::optional<Finding> CompareMaps(const TraceMap& recorded, const TraceMap& map);

}  // namespace shardcheck
