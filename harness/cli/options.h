#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace CLI {
class App;
}  // namespace CLI

namespace shardcheck {

enum class Command : uint8_t {
  kRun,
  kHunt,
  kReplay,
  kGoldenRecord,
  kGoldenCheck,
  kDoctor,
  kInspect,
  kDiff,
  kConsolidate,
  kBisect,
  kMerge,
  kInit,
  kCall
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

// The options of `bisect`.
struct BisectOptions {
  std::vector<std::string> pythons;
  std::string versions;
  std::string package = "torch";
  std::vector<std::string> companions;
  std::string index;
  std::string install;
  std::string base_python;
  std::string cache;
  bool all = false;
};

// --shard: this runner is number `index` of `count`, from 1.
struct ShardOption {
  int index = 1;
  int count = 1;
  // Where the turns begin, so that small checks do not all fall to the first runner.
  int offset = 0;
};

// The command line, as it was given. Empty text means that an option was left out.
struct Options {
  Command command = Command::kRun;
  // "run", "golden check".
  std::string command_name;
  // The names of the options that were given.
  std::set<std::string> given;
  std::vector<std::string> targets;
  // Where targets that are only named are looked for: here, or in their suite's folder.
  std::string targets_folder;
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
  std::string junit;
  std::string html;
  std::string markdown;
  std::string baseline;
  ShardOption shard;
  // Whether the cases in `out` and in `saved_folder` run before any is drawn.
  bool replays_saved = false;
  std::string saved_folder;
  std::string starter_folder;
  std::string call_name;
  bool github = false;
  bool memory = false;
  bool cluster = false;
  bool overwrite = false;
  bool trust_remote_code = false;
  bool pretrained = false;
  bool git_bisect = false;
  CheckpointOptions checkpoint;
  BisectOptions bisect;
};

// Gives `app` every command, option and example. Parsing then fills `options`, and `shell` with the
// argument of `completion`.
void DeclareOptions(CLI::App& app, Options& options, std::string& shell);

}  // namespace shardcheck
