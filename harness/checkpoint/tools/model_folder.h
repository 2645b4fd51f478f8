#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/checkpoint/tools/draft.h"

namespace shardcheck {

// What a Hugging Face folder consists of. All of these throw BadInput.

struct WeightsFile {
  std::string name;
  std::span<const Entry* const> entries;
};

// Splits tensors, in order, into files of at most `bytes_max`, or of one tensor that is larger.
std::vector<WeightsFile> SplitIntoFiles(std::span<const Entry* const> entries, int64_t bytes_max);

// The text of model.safetensors.index.json.
std::string IndexOf(const std::vector<WeightsFile>& files);

// Drafts by their paths within the folder.
using FolderDrafts = std::map<std::string, Draft>;

// Makes the drafts the new folder `out`, in one step. Others get no permission that is not in
// `allowed`.
void PublishNewFolder(FolderDrafts& drafts, const fs::path& out, fs::perms allowed);

// Puts the drafts into the folder `out`, which stays where and as it is. Its other files stay too,
// but for the weights and index of the model that was there. A failure puts those back. A kill may
// leave them under hidden names, but never a mixture of two models.
void PublishIntoFolder(FolderDrafts& drafts, const fs::path& out);

}  // namespace shardcheck
