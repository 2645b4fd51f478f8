#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/report/run_report.h"
#include "harness/run/requirements.h"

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
  kCall,
  kMap,
  kResume
};

// As it is typed: "run", "golden check".
const char* Name(Command command);

// What `inspect`, `diff` and `consolidate` are asked.
struct CheckpointRequest {
  std::string expected;
  // ACTUAL, or the only CHECKPOINT.
  std::string actual;
  std::string out;
  Names include;
  Names exclude;
  Names renames;
  Names tolerances;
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
  bool rearranged = false;
  bool tensors_only = false;
};

// What `bisect` is asked.
struct BisectRequest {
  Names pythons;
  Names versions;
  std::string package = "torch";
  Names companions;
  std::string index;
  std::string install;
  std::string base_python;
  std::string cache;
  bool all = false;
};

// Where the forms of the report go.
struct Outputs {
  std::string json;
  std::string junit;
  std::string html;
  std::string markdown;
  bool github = false;
};

// What a command is asked to do. The command line, a suite's checks and the C++ library each build
// one. A field that is empty was left out, and takes its default.
struct Request {
  uint64_t seed() const { return given_seed.value_or(0); }
  Seconds timeout() const { return Seconds(timeout_seconds.value_or(60)); }
  // The whole, unless the command is split.
  RunnerShard share() const { return shard.value_or(RunnerShard()); }

  Command command = Command::kRun;
  // For `merge`, the reports.
  Names targets;
  // Where targets that are only named are looked for: here, or in their suite's folder.
  std::string targets_folder;
  std::string case_file;
  std::string golden_dir;
  // For `map`: NAME=VALUE for some of the case's parameters.
  Names params;
  // For `resume`: the user's command, and the path of its result.
  Names script;
  std::string compared;

  std::string python;
  std::string ranks;
  std::string device;
  std::vector<int> worlds;
  std::vector<const Property*> properties;
  std::optional<int> cases;
  std::optional<int> jobs;
  std::optional<double> time_seconds;
  std::optional<uint64_t> given_seed;
  std::optional<double> timeout_seconds;
  Requirements requirements;
  // A file of known bugs, or "none".
  std::string known;
  // A suite's, so that the search keeps other failures apart from them.
  std::vector<ExpectedFailure> expected;
  // The first rule that matches a key applies.
  std::vector<ToleranceRule> tolerances;
  std::string out = ".shardcheck";
  Outputs outputs;
  std::string baseline;
  std::optional<RunnerShard> shard;
  // Where the runners' turns begin, so that small checks do not all fall to the first runner.
  int first_turn = 0;
  // Whether the cases in `out` and in `saved_folder` run before any is drawn.
  bool replays_saved = false;
  std::string saved_folder;
  std::string starter_folder;
  std::string call_name;
  bool memory = false;
  bool no_shrink = false;
  bool cluster = false;
  bool overwrite = false;
  bool trust_remote_code = false;
  bool pretrained = false;
  bool git_bisect = false;
  CheckpointRequest checkpoint;
  BisectRequest bisect;
};

// What a request comes to once its defaults are filled in. Each function throws BadInput for a
// request that means nothing.

struct Target {
  fs::path file;
  // Empty for all of the file's subjects.
  Names subjects;
  // Whether the driver wrote the file, for a target such as hf:NAME.
  bool named = false;
};

// One target for each file, in the order given. Writes the files of those that are only named.
std::vector<Target> TargetsOf(const Request& request);

// Ascending.
std::vector<int> WorldsOf(const Request& request);

// In the order in which they are checked.
std::vector<const Property*> PropertiesOf(const Request& request);

// Between "load,save" and properties.
std::vector<const Property*> ParseProperties(const std::string& list);
std::string ListProperties(const std::vector<const Property*>& properties);

// `given`, or else the interpreter beside this program, the active environment's, or python3.
std::string ChoosePython(const std::string& given);

void ValidateBackend(const Request& request);

// Throws Unavailable if the interpreter's `environment` cannot give what was asked for.
Backend ChooseBackend(const Request& request, const Json& environment);

}  // namespace shardcheck
