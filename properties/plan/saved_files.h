#pragma once

#include "properties/plan/checks.h"

namespace shardcheck {

// In the case's folder.
inline constexpr const char* kFilesName = "shardcheck-files";

// Reads what the ranks wrote with our own readers, and holds the model's tensors in it to one
// device's. A mistake in a save and the matching one in a load cancel, but not here.
Verdict JudgeSavedFiles(const Check& check, const Report& saved, const Grounds& grounds);

}  // namespace shardcheck
