#pragma once

#include <optional>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/checkpoint/formats/file_series.h"
#include "harness/checkpoint/formats/listing.h"

namespace shardcheck {

// Both throw BadInput.

// Reads the model of a folder whose files are named as a known library names them. Nothing if they
// are not. The folder may hold more than the result's `files`.
std::optional<Checkpoint> ReadKnownLayout(const Listing& listing, const ReadOptions& options);

// Reads the files of ranks, the numbered parts of one model, or a single file.
Checkpoint ReadSeries(const FileSeries& series, const ReadOptions& options);

// Whether ReadSeries takes the series as one model. If not, each file is a model or a step.
bool IsOneModel(const FileSeries& series);

// The refusal of a folder that has no one model to read.
class Ambiguous : public BadFile {
 public:
  // Each choice is a file, a subfolder or a pattern that can be opened in `folder`.
  Ambiguous(const fs::path& folder, Names choices);
  const fs::path& folder() const { return folder_; }
  const Names& choices() const { return choices_; }

 private:
  fs::path folder_;
  Names choices_;
};

}  // namespace shardcheck
