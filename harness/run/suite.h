#pragma once

#include <string>
#include <vector>

#include "harness/run/condition.h"
#include "harness/run/request.h"

namespace shardcheck {

// A [[check]], with the suite's defaults filled in and its paths made relative to the current
// folder.
struct SuiteCheck {
  // May be empty.
  std::string name;
  // The name, or else the subjects as they are written.
  std::string title;
  // "suite.toml:12".
  std::string place;
  // Its subjects and settings, as a request to run them.
  Request request;
  std::string goldens;
  std::vector<Condition> when;
};

// An [[expected_failure]].
struct SuiteFailure : ExpectedFailure {
  std::vector<Condition> when;
};

struct Suite {
  std::vector<SuiteCheck> checks;
  std::vector<SuiteFailure> expected_failures;
};

inline bool IsSuite(const std::string& target) { return target.ends_with(".toml"); }

// Throws BadInput, with the file, the line and what to write instead.
Suite ReadSuite(const fs::path& path);

// What `check`, one of `checks`, runs when `given` names its suite. `given` outranks the suite, but
// for requirements and tolerances, which add up.
Request RequestFor(const SuiteCheck& check, Request given, size_t checks);

}  // namespace shardcheck
