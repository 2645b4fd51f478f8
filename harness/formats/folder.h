#pragma once

#include <string>

#include "harness/formats/checkpoint.h"

namespace shardcheck {

// Finds the one checkpoint in a folder, and notes the data files that it leaves unread. Throws
// BadInput if there is none, or if there are several.
Checkpoint ReadFolder(const fs::path& folder, const ReadOptions& options);

// Reads the rank files whose paths start with `prefix`, such as "actor/optim". Nothing if there
// are none.
std::optional<Checkpoint> ReadRanksByPrefix(const fs::path& prefix, const ReadOptions& options);

}  // namespace shardcheck
