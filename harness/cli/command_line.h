#pragma once

#include <optional>

#include "harness/run/request.h"

namespace shardcheck {

struct CommandLine {
  Request request;
  // Set if a list among the options means nothing. Such a command still writes its reports.
  std::optional<std::string> problem;
};

// Returns nothing if it printed help, the version or a completion script. Throws BadInput.
std::optional<CommandLine> ParseCommandLine(int argc, const char* const* argv);

}  // namespace shardcheck
