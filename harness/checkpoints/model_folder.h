#pragma once

#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "harness/checkpoints/draft.h"
#include "harness/formats/checkpoint.h"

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

// The configuration and tokenizer files in `folder`, by name. For weights that were `dequantized`,
// the configuration no longer says that they are quantised.
std::map<std::string, std::string> ReadCompanions(const fs::path& folder, bool dequantized);

// Makes the drafts the folder `out` in one step. If it exists, its other files stay, but for the
// weights and index of the model that was there.
void PublishFolder(std::deque<Draft>& drafts, const fs::path& out, bool overwrite);

}  // namespace shardcheck
