#pragma once

#include <string>

#include "harness/checkpoint/formats/checkpoint.h"

namespace shardcheck {

// Reads every model in a folder: the main one under its own keys, and each further one under the
// name of its file or subfolder. A trainer's state and a run's other steps are named in a note.
// Throws BadInput if it holds no weights, and Ambiguous if it has no one model to read.
Checkpoint ReadFolder(const fs::path& folder, const ReadOptions& options);

// Reads the one series of files that a path stands for: a glob such as "out/hf_model_*_1.pt", or
// the start of rank files' paths, such as "actor/optim". Nothing if there is none.
std::optional<Checkpoint> ReadByPattern(const fs::path& pattern, const ReadOptions& options);

}  // namespace shardcheck
