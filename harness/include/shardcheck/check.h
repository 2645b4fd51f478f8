#pragma once

// Checks the subjects of this program from inside it. Nothing here needs LibTorch's headers.

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace shardcheck {

// Call it first in a main() of your own. If this process was started to run ranks or to replay a
// case, it does that and never returns. The main() of shardcheck::subject_main and that of
// shardcheck::gtest_world call it.
void ServeSubjects(int argc, char** argv);

// Each field means what the command line's option does. An empty one takes the option's default.
struct CheckOptions {
  // "load,save".
  std::string properties = {};
  std::vector<int> worlds = {};
  std::optional<int> cases = {};
  std::optional<uint64_t> seed = {};
  // With a folder, this is `golden check --dir`. Without one, it is `run`.
  std::string golden_dir = {};
  std::string out = {};
  std::string ranks = {};
  std::string device = {};
  std::optional<std::chrono::milliseconds> timeout = {};
};

// The fields of a finding in the JSON report.
struct CheckFinding {
  std::string property;
  std::string kind;
  std::vector<std::string> keys;
  std::vector<int> ranks;
  std::string message;
  // The smallest case: its world, and a line such as "world=2 rows=3 float32".
  int world = 0;
  std::string smallest;
  std::string replay;
  std::string repro;
  std::string code = {};
};

struct CheckResult {
  // The command's: 0 all agrees, 1 a finding, 2 bad input, 3 could not check.
  int exit_code = 0;
  std::vector<CheckFinding> findings;
  // Why the check is no pass, in full. Empty if it is one.
  std::string problems;
  // Cases that reached a verdict, and how many of them had a tensor that was split, split unevenly,
  // or absent from a rank.
  int compared = 0;
  int split = 0;
  int uneven = 0;
  int empty_shard = 0;
  std::map<int, int> by_world;
};

// Does what `shardcheck run THIS_PROGRAM::name` does, and prints the same. The ranks run in new
// processes of this program, so a crash on one is a finding.
CheckResult CheckSubject(const std::string& name, const CheckOptions& options = {});

}  // namespace shardcheck
