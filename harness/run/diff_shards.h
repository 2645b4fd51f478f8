#pragma once

#include <vector>

#include "harness/core/base/json.h"

namespace shardcheck {

// Both throw BadInput.

// Whether the file is the JSON report of a checkpoint command.
bool IsCheckpointReport(const fs::path& path);

// Joins the reports of `diff --shard` into the report of the whole `diff`. A shard that is missing
// becomes a gap. Refuses one that is there twice, or is of other checkpoints or options.
Json MergeDiffShards(const std::vector<fs::path>& paths);

}  // namespace shardcheck
