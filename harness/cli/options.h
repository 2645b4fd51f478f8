#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shardcheck {

enum class Command : uint8_t { kRun, kReplay, kGoldenRecord, kGoldenCheck, kDoctor };

// The command line, as it was given. Empty text means that an option was left out.
struct Options {
  Command command = Command::kRun;
  std::vector<std::string> targets;
  std::string case_file;
  std::string golden_dir;

  std::string python;
  std::string ranks;
  std::string device;
  std::string worlds;
  std::string properties;
  std::optional<int> cases;
  std::optional<double> time_seconds;
  uint64_t seed = 0;
  double timeout_seconds = 60;
  std::string requirements;
  std::string known;
  std::vector<std::string> tolerances;
  std::string out = ".shardcheck";
  std::string json;
  bool overwrite = false;
  bool git_bisect = false;
};

// Returns nothing if it printed help or the version. Throws BadInput.
std::optional<Options> ParseCommandLine(int argc, const char* const* argv);

}  // namespace shardcheck
