#pragma once

#include <string>
#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/checkpoint/formats/torch_file.h"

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

// One rank's file of a format that does not record how its tensors are cut.
struct RankPart {
  std::string prefix;
  fs::path path;
};

inline constexpr const char* kRanksApartNote =
    "its files do not say how tensors are cut, so each rank's is read under its own prefix; it "
    "compares only with a save of the same layout, and cannot be consolidated";

// Takes the files in rank order.
Checkpoint ReadRanksApart(const std::vector<RankPart>& ranks, const ReadOptions& options);

}  // namespace shardcheck
