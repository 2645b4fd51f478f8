#pragma once

#include <string>

#include "harness/report/results.h"
#include "harness/report/saved_case.h"

namespace shardcheck {

// A Python script, to be saved in `folder`, that needs only torch and the subject's file. It runs
// the failure's own steps with the code that ranks use, exits 1 while the fault shows, and exits 0
// once it is fixed.
std::string ReproScript(const SavedCase& saved, const Failure& failure, const fs::path& folder);

// `value` as a Python expression.
std::string PythonLiteral(const Json& value);

// The same for a C++ subject, whose executable replays the saved case by itself.
std::string ReproShellScript(const SavedCase& saved, const Failure& failure,
                             const fs::path& folder);

}  // namespace shardcheck
