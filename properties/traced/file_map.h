// Traces the files of a subject's own write, where they have other keys than the model.
#pragma once

#include "properties/plan/attempt.h"

namespace shardcheck {

// Takes an attempt that has passed, whose files are still there. Replaces it if their map is at
// fault.
void TraceOwnFiles(const Lab& lab, const Case& test_case, Attempt& attempt);

}  // namespace shardcheck
