#pragma once

#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"

namespace shardcheck {

// Reads one file: safetensors, torch's, GGUF or numpy's. Refuses one rank's file of several.
Checkpoint ReadWholeFile(const fs::path& path, const ReadOptions& options);

// Reads the files that a Hugging Face index's `weight_map` names.
Checkpoint ReadIndexed(const fs::path& index, const ReadOptions& options);

// Reads files that each hold some of the tensors, and have no index.
Checkpoint ReadParts(const std::vector<fs::path>& paths, const ReadOptions& options);

}  // namespace shardcheck
