#pragma once

#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/checkpoint/formats/safetensors.h"

namespace shardcheck {

// DCP's HuggingFaceStorageWriter leaves `shard-R-model-I-of-N.safetensors` files, each with rank
// R - 1's pieces of some tensors.

bool IsSafetensorsShard(const fs::path& path, const SafetensorsHeader& header);

Checkpoint ReadSafetensorsShards(const std::vector<fs::path>& paths);

}  // namespace shardcheck
