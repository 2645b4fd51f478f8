#pragma once

#include "harness/report/results.h"
#include "harness/report/saved_case.h"

namespace shardcheck {

// Writes a failure's case.json, repro.py and rank logs into a folder under `out`, and notes their
// paths in `failure`. `context` gives the subject and the backend. A folder that holds another
// case, from this run or an earlier one, is left alone. Throws BadInput.
void SaveFailure(const fs::path& out, SavedCase context, Failure& failure);

}  // namespace shardcheck
