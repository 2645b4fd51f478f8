#pragma once

#include <string>
#include <vector>

#include "harness/cli/options.h"
#include "harness/run/requirements.h"

namespace shardcheck {

// What the options' texts mean. Each function throws BadInput for text that means nothing.

struct Target {
  fs::path file;
  // Empty for all of the file's subjects.
  Names subjects;
  // Whether the driver wrote the file, for a target such as hf:NAME.
  bool named = false;
};

// One target for each file, in the order given. Writes the files of those that are only named.
std::vector<Target> ParseTargets(const Options& options);

// Ascending.
std::vector<int> ParseWorlds(const std::string& list, const std::string& ranks = "");

std::vector<const Property*> ParseProperties(const std::string& list);

// The option, or else the interpreter beside this program, the active environment's, or python3.
std::string ChoosePython(const std::string& option);

void ValidateBackendOptions(const Options& options);

// Throws Unavailable if the interpreter's `environment` cannot give what was asked for.
Backend ChooseBackend(const Options& options, const Requirements& requirements,
                      const Json& environment);

}  // namespace shardcheck
