#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/checkpoint/tools/result.h"

namespace shardcheck {

// One save in a run's folder.
struct SavedStep {
  // What to give to open it, within the folder.
  std::string name;
  // Nothing for "last" or "best".
  std::optional<int64_t> number;
  // Why it is not whole. Empty if it is.
  std::string problem;
  // Set once it could be opened.
  std::string format;
  int64_t tensors = 0;
};

// The folder itself or, while all its data is in one subfolder such as `checkpoints`, that one.
// Throws BadInput.
fs::path RunFolderOf(const fs::path& folder);

// Lists the steps in a folder, oldest first: what is named as a step, and whatever is named like
// one of the `choices` that made the folder ambiguous. No values are read.
//
// A step is whole by its own files if each can be read and no tensor has a hole. Its siblings are
// the steps that are named like it. It must have the files that most of them have, and the
// trainer's state and the tensors that the earlier ones have.
std::vector<SavedStep> SurveySteps(const fs::path& folder, const std::vector<std::string>& choices,
                                   const OnProgress& progress);

// The whole step with the highest number, or null. An EMA or an adapter counts only if there is
// nothing else.
const SavedStep* NewestWhole(const std::vector<SavedStep>& steps);

}  // namespace shardcheck
