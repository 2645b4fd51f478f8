#pragma once

#include <string>
#include <vector>

#include "harness/formats/checkpoint.h"
#include "harness/formats/torch_file.h"

namespace shardcheck {

// Files that ranks wrote with torch.save, one each.
struct RankFiles {
  // In rank order.
  std::vector<fs::path> paths;
  // What one more rank's file would be called, or empty.
  std::string next_name;
  // Whether the user gave one file, and not its folder.
  bool alone = false;
};

// Whether it holds a DTensor, a ShardedTensor or XLA FSDP's shards.
bool IsRankFile(const TorchFile& file);

Checkpoint ReadRankFiles(const RankFiles& files, const ReadOptions& options);

}  // namespace shardcheck
