#pragma once

#include <vector>

#include "harness/report/run_report.h"

namespace shardcheck {

// Joins the JSON reports of the runners of one `run --shard` or `diff --shard`. A shard that is
// missing becomes a gap. Throws BadInput for one that is there twice, or is of another split, other
// checkpoints or other options. Requires at least one path.
RunReport MergeShards(const std::vector<fs::path>& paths);

}  // namespace shardcheck
