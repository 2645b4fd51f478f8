#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/checkpoint/formats/file.h"

namespace shardcheck {

// Files whose names differ only in one number: the one after "rank", or else before "of", or else
// torchtune's part, or else the last. A name without a number is a series of its own.
struct FileSeries {
  enum class Numbering : uint8_t {
    kUnknown,
    // The number follows "rank".
    kRanks,
    // "00001-of-00004".
    kParts,
    // torchtune's hf_model_PART_EPOCH.pt, which give no count.
    kOpenParts,
  };

  fs::path folder;
  // What comes before and after the number.
  std::string prefix;
  std::string suffix;
  Numbering numbering = Numbering::kUnknown;
  // The count that the names give: "world_size_4", "of-00000004".
  std::optional<int64_t> total;
  std::map<int64_t, std::string> names;

  fs::path first() const { return folder / names.begin()->second; }
  // A glob for its files, or the name of its only one.
  std::string Pattern() const;
  // Padded as the others are.
  std::string NameOf(int64_t number) const;
  // The paths in order. Throws BadFile for the first number from `start` that has no file, or that
  // is beyond the total.
  std::vector<fs::path> Complete(int64_t start) const;
};

std::vector<FileSeries> GroupIntoSeries(const fs::path& folder,
                                        const std::vector<std::string>& names);

}  // namespace shardcheck
