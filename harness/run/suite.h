#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/run/condition.h"

namespace shardcheck {

// A [[check]], with the suite's defaults filled in and its paths made relative to the current
// folder. Lists are comma-separated, as on the command line; empty means that it was left out.
struct SuiteCheck {
  // May be empty.
  std::string name;
  // The name, or else the subjects as they are written.
  std::string title;
  // "suite.toml:12".
  std::string place;
  std::vector<std::string> subjects;
  // The suite's folder. Files among the subjects are already joined to it.
  std::string folder;
  std::string goldens;
  std::string python;
  std::string ranks;
  std::string device;
  std::string worlds;
  std::string properties;
  std::string requirements;
  std::string known;
  std::string saved;
  std::vector<std::string> tolerances;
  std::optional<int> cases;
  std::optional<uint64_t> seed;
  std::optional<double> time_seconds;
  std::optional<double> timeout_seconds;
  std::vector<Condition> when;
};

// An empty check or kind matches any.
struct ExpectedFailure {
  std::string place;
  std::string subject;
  std::string property;
  std::string kind;
  // A check's name.
  std::string check;
  std::string reason;
  std::vector<Condition> when;
};

struct Suite {
  std::vector<SuiteCheck> checks;
  std::vector<ExpectedFailure> expected_failures;
};

// Throws BadInput, with the file, the line and what to write instead.
Suite ReadSuite(const fs::path& path);

}  // namespace shardcheck
