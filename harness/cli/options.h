#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shardcheck {

enum class Command : uint8_t {
  kRun,
  kReplay,
  kGoldenRecord,
  kGoldenCheck,
  kDoctor,
  kInspect,
  kDiff,
  kConsolidate
};

// The options of `inspect`, `diff` and `consolidate`.
struct CheckpointOptions {
  std::string expected;
  // ACTUAL, or the only CHECKPOINT.
  std::string actual;
  std::string out;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::vector<std::string> renames;
  std::optional<double> rtol;
  std::optional<double> atol;
  std::string config;
  int64_t file_bytes_max = 5'000'000'000;
  bool all = false;
  bool close = false;
  bool dequantize = false;
  bool first_replica = false;
  bool ignore_dtype = false;
  bool keep_wrappers = false;
  bool quick = false;
  bool tensors_only = false;
};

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
  CheckpointOptions checkpoint;
};

// Returns nothing if it printed help or the version. Throws BadInput.
std::optional<Options> ParseCommandLine(int argc, const char* const* argv);

}  // namespace shardcheck
