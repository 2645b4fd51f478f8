#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/checkpoint/formats/file_series.h"
#include "harness/checkpoint/formats/listing.h"

namespace shardcheck {

// Something in a folder that can be opened by itself: a file, a series of files, or a subfolder.
struct FolderItem {
  // What to give to open it: a name in the folder, or a pattern of names.
  std::string name;
  // What its keys start with if it is a further model.
  std::string prefix;
  // Nothing for a subfolder.
  std::optional<FileSeries> series;

  bool is_ranked() const { return series && series->numbering == FileSeries::Numbering::kRanks; }
};

// The data files and data folders that none of the `read` files is, or lies in. A subfolder that is
// named as a step counts even if it is empty. Prefixes are unique. Throws BadFile, also for ranks
// that saved one model at two world sizes.
std::vector<FolderItem> ItemsOf(const Listing& listing, const std::vector<fs::path>& read);

// Whether all the data in a folder, to that depth, is named as numbered steps of a run.
bool HoldsOnlySteps(const fs::path& folder, int depth_left);

}  // namespace shardcheck
