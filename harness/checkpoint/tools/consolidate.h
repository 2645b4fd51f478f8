#pragma once

#include "harness/checkpoint/tools/result.h"

namespace shardcheck {

struct ConsolidateOptions {
  // A name that ends in .safetensors, or in .pt, .pth or .bin, is a file. Any other is a folder.
  fs::path out;
  bool overwrite = false;
  // Whether replicas that differ are settled in favour of the lowest rank's.
  bool first_replica = false;
  // For a folder: where its configuration comes from, if not from beside the checkpoint.
  fs::path config;
  bool dequantized = false;
  int64_t file_bytes_max = 5'000'000'000;
};

// Writes the checkpoint's tensors whole, reads them back, and only then gives the output its name.
// Writes nothing if it adds a finding. Throws BadInput, and leaves no output then either.
void Consolidate(Checkpoint checkpoint, const ConsolidateOptions& options,
                 const OnProgress& progress, CheckpointResult& result);

}  // namespace shardcheck
