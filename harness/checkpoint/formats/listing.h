#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "harness/checkpoint/formats/file.h"

namespace shardcheck {

using Names = std::vector<std::string>;

// What a folder holds, without hidden names but for DCP's `.metadata`.
struct Listing {
  fs::path folder;
  // Sorted.
  Names files;
  Names folders;

  bool Has(const std::string& name) const {
    return std::binary_search(files.begin(), files.end(), name);
  }
  bool HasFolder(const std::string& name) const {
    return std::binary_search(folders.begin(), folders.end(), name);
  }
  template <typename Predicate>
  Names Where(Predicate holds) const {
    Names names;
    std::copy_if(files.begin(), files.end(), std::back_inserter(names), holds);
    return names;
  }
  Names Ending(std::string_view suffix) const {
    return Where([&](const std::string& name) { return name.ends_with(suffix); });
  }
};

// Throws BadFile.
Listing List(const fs::path& folder);

// The names in `folder` of the files that `paths` are, and of the subfolders that they lie in.
std::set<std::string> TopNames(const fs::path& folder, const std::vector<fs::path>& paths);

// Whether a file is in a format that is read. One that is damaged has only its name to show that.
bool IsDataFile(const fs::path& path);

// Whether a file is named as weights in a format that is not read, such as ONNX.
bool IsForeignWeights(const fs::path& path);

// Whether a data file lies in the folder, or up to kFolderDepthMax folders below it. Throws BadFile
// for a folder that cannot be listed, since it may hold weights.
bool HoldsData(const fs::path& folder);

}  // namespace shardcheck
