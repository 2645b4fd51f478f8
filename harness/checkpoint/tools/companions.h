#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/core/base/files.h"

namespace shardcheck {

// The files of a Hugging Face folder other than its weights. They are chosen by name, since a
// training folder also holds credentials, logs and data.

struct Companion {
  std::string bytes;
  fs::perms permissions;
};

struct Companions {
  // By their paths within the folder.
  std::map<std::string, Companion> files;
  // Code that the configuration names, and that is not there.
  std::vector<std::string> missing;
};

// Whether transformers saves a configuration, a tokenizer or a processor under this name.
bool IsCompanionName(const std::string& name);

// Reads those from `folder`, which must have a config.json, with the Python files that they name
// and the files that those import. For weights that were `dequantized`, the configuration no longer
// says that they are quantised. Throws BadInput.
Companions ReadCompanions(const fs::path& folder, bool dequantized);

}  // namespace shardcheck
