#pragma once

#include <optional>

#include "harness/cli/options.h"

namespace shardcheck {

// Returns nothing if it printed help, the version or a completion script. Throws BadInput.
std::optional<Options> ParseCommandLine(int argc, const char* const* argv);

}  // namespace shardcheck
