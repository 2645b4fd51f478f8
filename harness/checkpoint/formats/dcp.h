#pragma once

#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"

namespace shardcheck {

// Reads a Distributed Checkpoint from its `.metadata`, or from every rank's `__N.metadata`.
Checkpoint ReadDcp(const std::vector<fs::path>& metadata_files, const ReadOptions& options);

}  // namespace shardcheck
