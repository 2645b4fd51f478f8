#include "harness/cli/options.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>

#include "harness/core/base/embedded.h"
#include "harness/core/base/errors.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

constexpr int kJobsMax = 64;
constexpr const char* kBaselineHelp = "Exit 3 if this earlier JSON report covered more";
constexpr const char* kCaseHelp = "A case.json, or its folder";
constexpr const char* kTensorsOnlyHelp = "Leave out values such as step counts";
constexpr const char* kTimeoutHelp = "How long one step may take (default 60)";

// CLI11 would wrap a negative number round, lets NaN through a range, and reads "010" as octal.
// So this checks the text, and spells it again; an option takes it as a transform.
template <typename T>
CLI::Validator AtLeast(T low, const char* wanted) {
  const auto check = [=](std::string& text) {
    T value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    const bool fits = error == std::errc() && end == text.data() + text.size() && value >= low &&
                      std::isfinite(static_cast<double>(value));
    if (!fits) return fmt::format("'{}' is not {}", text, wanted);
    text = fmt::format("{}", value);
    return std::string();
  };
  return CLI::Validator(check, "");
}

// `type` is how the help shows the value.
template <typename T>
CLI::Option* Add(CLI::App& command, const char* name, T& value, const std::string& type,
                 const std::string& help) {
  return command.add_option(name, value, help)->type_name(type);
}

// Given twice, a comma-separated option has both lists.
void AddList(CLI::App& command, const char* name, std::string& list, const std::string& help) {
  Add(command, name, list, "LIST", help)->join(',');
}

void AddRepeated(CLI::App& command, const char* name, Names& values, const char* type,
                 const char* help) {
  Add(command, name, values, type, help)->allow_extra_args(false);
}

void AddSeconds(CLI::App& command, const char* name, std::optional<double>& value,
                const char* help) {
  Add(command, name, value, "SECONDS", help)
      ->transform(AtLeast(1e-3, "a positive number of seconds"));
}

void AddSeed(CLI::App& command, Request& request, const char* help) {
  Add(command, "--seed", request.given_seed, "N", help)
      ->transform(AtLeast(uint64_t{0}, "a whole number from 0 up"));
}

void AddKeyFilters(CLI::App& command, CheckpointRequest& given) {
  AddRepeated(command, "--include", given.include, "GLOB",
              "Keep only matching keys; may be repeated");
  AddRepeated(command, "--exclude", given.exclude, "GLOB",
              "Leave matching keys out; may be repeated");
}

CLI::App& AddCommand(CLI::App& parent, Command command, Request& request, const char* help) {
  CLI::App& child = *parent.add_subcommand(Split(Name(command), ' ').back(), help);
  return *child.callback([&request, command] { request.command = command; });
}

void AddReportOptions(CLI::App& command, Outputs& outputs) {
  Add(command, "--json", outputs.json, "PATH", "Write a JSON report");
  Add(command, "--junit", outputs.junit, "PATH", "Write JUnit XML");
  Add(command, "--html", outputs.html, "PATH", "Write one self-contained page");
  Add(command, "--markdown", outputs.markdown, "PATH", "Write a Markdown summary");
  command.add_flag("--github", outputs.github,
                   "Annotate a GitHub Actions job, and write its summary");
}

void AddShardOption(CLI::App& command, Request& request, const char* help) {
  const auto parse = [&request](const std::string& text) {
    RunnerShard& shard = request.shard.emplace(RunnerShard{0, 0});
    const char* end = text.data() + text.size();
    const char* slash = std::from_chars(text.data(), end, shard.index).ptr;
    if (slash == end || *slash != '/' || std::from_chars(slash + 1, end, shard.count).ptr != end ||
        !shard.valid()) {
      throw BadInput(
          fmt::format("--shard takes K/N with K from 1 to N, such as 2/4, not '{}'", text));
    }
  };
  command.add_option_function<std::string>("--shard", parse, help)->type_name("K/N");
}

CLI::App& AddRankCommand(CLI::App& parent, Command which, Options& options, const char* help) {
  Request& request = options.request;
  CLI::App& command = AddCommand(parent, which, request, help);
  Add(command, "--python", request.python, "EXE",
      "The interpreter to check; it needs only torch 2.3 or later");
  Add(command, "--device", request.device, "cpu|cuda", "Where tensors live");
  AddSeconds(command, "--timeout", request.timeout_seconds, kTimeoutHelp);
  AddReportOptions(command, request.outputs);
  Add(command, "--ranks", request.ranks, Join(KindsOfRanks(), "|"),
      "The backend (default: nccl with two GPUs or more, else gloo)");
  AddList(command, "--require", options.requirements,
          "Exit 3 unless cases ran this way, e.g. nccl,cuda,world>=2");
  return command;
}

void AddToleranceOption(CLI::App& command, Names& rules) {
  AddRepeated(command, "--tolerance", rules, "GLOB[:DTYPE]=RTOL,ATOL",
              "Allow a difference under matching keys; may be repeated");
}

void AddFindingOptions(CLI::App& command, Options& options, const char* known = "those we know") {
  AddToleranceOption(command, options.tolerances);
  Add(command, "--known", options.request.known, "FILE|none",
      fmt::format("PyTorch bugs to list without failing (default: {})", known));
  Add(command, "--out", options.request.out, "DIR",
      "Where saved cases, repro scripts and logs go (default .shardcheck)");
}

void AddDrawingOptions(CLI::App& command, Options& options, const char* cases_help) {
  Request& request = options.request;
  if (command.get_name() != "hunt") {
    Add(command, "TARGET", request.targets, "",
        "file.py, hf:NAME, vllm:NAME, package.module:factory, a C++ subject executable or, for "
        "run, "
        "suite.toml; add ::name for one subject")
        ->required();
    command.add_flag("--trust-remote-code", request.trust_remote_code,
                     "Let hf:NAME run the code that comes with a model");
    command.add_flag("--pretrained", request.pretrained,
                     "Check hf:NAME at full size, with its real weights");
  }
  AddList(command, "--property", options.properties,
          fmt::format("Some of {} (default: all that apply)", ListProperties(PropertiesOf({}))));
  AddList(command, "--world", options.worlds, "World sizes to draw from (default 1,2,3,4)");
  Add(command, "--cases", request.cases, "N", cases_help)
      ->transform(AtLeast(1, "a positive whole number"));
  AddSeed(command, request, "The same seed draws the same cases (default 0)");
}

void AddRankCommands(CLI::App& app, Options& options) {
  using enum Command;
  Request& request = options.request;
  CLI::App& run = AddRankCommand(app, kRun, options, "Check subjects on generated cases");
  AddDrawingOptions(run, options,
                    "Cases for each subject and property (default 100; fewer for a trainer)");
  AddSeconds(run, "--time", request.time_seconds, "Stop drawing cases after this long in all");
  AddFindingOptions(run, options);
  AddShardOption(run, request, "Run this runner's part of the checks; `merge` joins the reports");
  Add(run, "--baseline", request.baseline, "PATH", kBaselineHelp);
  Add(run, "--jobs", request.jobs, "N", "Cases at once (default: as the cores and memory allow)")
      ->transform(AtLeast(1, "a positive whole number"))
      ->check(CLI::Range(1, kJobsMax).description(""));
  run.add_flag("--memory", request.memory, "Report each rank's peak memory for small models too");
  run.add_flag("--no-shrink", request.no_shrink, "Report each failure with its case as drawn");

  CLI::App& hunt = AddRankCommand(app, kHunt, options, "Check PyTorch itself, on generated models");
  AddDrawingOptions(hunt, options, "Stop after this many cases for each property");
  AddSeconds(hunt, "--time", request.time_seconds,
             "How long to hunt (default 300, unless --cases is given)");
  AddFindingOptions(hunt, options);

  CLI::App& map = AddRankCommand(app, kMap, options, "Print where each element of one case lands");
  Add(map, "TARGET", request.targets, "", "file.py, or file.py::name for one mapping or subject")
      ->required();
  AddList(map, "--world", options.worlds,
          "World sizes; the smallest that splits is taken (default 1,2,3,4)");
  AddRepeated(map, "--param", request.params, "NAME=VALUE",
              "Fix a parameter or the dtype; may be repeated");
  AddSeed(map, request, "The same seed draws the same case (default 0)");
  AddFindingOptions(map, options);

  CLI::App& replay = AddRankCommand(app, kReplay, options, "Run one saved case again");
  Add(replay, "CASE", request.case_file, "", kCaseHelp)->required();
  replay.add_flag("--git-bisect", request.git_bisect, "Exit as `git bisect run` expects");
  AddFindingOptions(replay, options, "none");

  CLI::App& golden =
      *app.add_subcommand("golden", "Record or check golden tensors")->require_subcommand(0, 1);
  CLI::App& record =
      AddRankCommand(golden, kGoldenRecord, options, "Record what one device computes");
  AddDrawingOptions(record, options, "Goldens for each subject and property (default 10)");
  AddToleranceOption(record, options.tolerances);
  record.add_option("--out", request.out)->group("");
  record.add_flag("--overwrite", request.overwrite, "Replace goldens that exist");
  CLI::App& check =
      AddRankCommand(golden, kGoldenCheck, options, "Hold one device and ranks to the goldens");
  AddDrawingOptions(check, options, "Runs of each golden at each world size (default 1)");
  AddFindingOptions(check, options);
  for (CLI::App* command : {&run, &check}) {
    command->add_flag("--cluster", request.cluster,
                      "Spread ranks over the machines that torchrun or srun started this on");
  }
  for (CLI::App* command : {&record, &check}) {
    Add(*command, "--dir", request.golden_dir, "DIR", "The goldens' folder")->required();
  }
  AddRankCommand(app, kDoctor, options, "Say what this machine and interpreter can check");

  CLI::App& call = *AddRankCommand(app, kCall, options, "What shardcheck.on_ranks runs").group("");
  call.add_option("FILE", request.targets)->required();
  call.add_option("--name", request.call_name)->required();
  call.add_option("--world", options.worlds)->required();
}

void AddDiffOptions(CLI::App& diff, Request& request) {
  CheckpointRequest& given = request.checkpoint;
  const CLI::Validator finite = AtLeast(0.0, "a finite number from 0 up");
  diff.add_flag("--close", given.close, "Allow what torch.testing.assert_close allows");
  Add(diff, "--rtol", given.rtol, "X", "Allow floats this error, relative to the expected value")
      ->transform(finite);
  Add(diff, "--atol", given.atol, "X", "Allow floats this absolute error")->transform(finite);
  AddToleranceOption(diff, given.tolerances);
  diff.add_flag("--ignore-dtype", given.ignore_dtype, "Let values of different dtypes agree");
  diff.add_flag("--tensors-only", given.tensors_only, kTensorsOnlyHelp);
  AddShardOption(diff, request,
                 "Compare this runner's share of the tensors; `merge` joins the reports");
  diff.add_flag("--rearranged", given.rearranged,
                "Pair tensors by their values, across names, fusing and permutations")
      ->excludes("--close", "--rtol", "--atol", "--tolerance", "--shard");
}

void AddConsolidateOptions(CLI::App& command, Request& request) {
  CheckpointRequest& given = request.checkpoint;
  Add(command, "OUT", given.out, "", "A .safetensors or .pt file, or a Hugging Face folder")
      ->required();
  command.add_flag("--overwrite", request.overwrite, "Replace OUT if it exists");
  command.add_flag("--first-replica", given.first_replica,
                   "Where replicas differ, take the lowest rank's");
  command.add_flag("--keep-wrappers", given.keep_wrappers,
                   "Keep _orig_mod and other wrappers' names in keys");
  Add(command, "--config", given.config, "DIR", "Copy config.json and the tokenizer from here");
  Add(command, "--max-file-bytes", given.file_bytes_max, "N",
      "Split a folder's weights into files of this size (default 5000000000)")
      ->transform(AtLeast(int64_t{1}, "a positive whole number"));
}

void AddCheckpointCommands(CLI::App& app, Request& request) {
  constexpr const char* kPathHelp = "A file or folder; PATH::model keeps the keys under model.";
  CheckpointRequest& given = request.checkpoint;
  const auto add = [&](Command command, const char* help) -> CLI::App& {
    CLI::App& child = AddCommand(app, command, request, help);
    const bool diffs = command == Command::kDiff;
    if (diffs) Add(child, "EXPECTED", given.expected, "", kPathHelp)->required();
    Add(child, diffs ? "ACTUAL" : "CHECKPOINT", given.actual, "", kPathHelp)->required();
    AddKeyFilters(child, given);
    AddRepeated(child, "--rename", given.renames, "[^]OLD=NEW",
                diffs ? "Replace text in ACTUAL's keys; may be repeated"
                      : "Replace text in keys; may be repeated");
    child.add_flag("--dequantize,--dequantise", given.dequantize, "Read 4-bit weights as floats");
    child.add_flag("--all", given.all, "Print every finding and key, however many");
    AddReportOptions(child, request.outputs);
    return child;
  };
  add(Command::kInspect, "Check a checkpoint's health, or list a run's steps")
      .add_flag("--quick", given.quick, "Do not read the values");
  AddDiffOptions(add(Command::kDiff, "Compare two checkpoints, however they are sharded"), request);
  AddConsolidateOptions(add(Command::kConsolidate, "Write a checkpoint's tensors whole"), request);
}

void AddBisectOptions(CLI::App& bisect, Options& options) {
  Request& request = options.request;
  BisectRequest& given = request.bisect;
  Add(bisect, "CASE", request.case_file, "", kCaseHelp)->required();
  AddRepeated(bisect, "--python", given.pythons, "EXE", "An interpreter; repeat it, oldest first");
  AddList(bisect, "--versions", options.versions, "Versions to install instead, oldest first");
  Add(bisect, "--package", given.package, "NAME", "Whose versions those are (default torch)");
  AddRepeated(bisect, "--with", given.companions, "REQUIREMENT",
              "Install this too; may be repeated");
  Add(bisect, "--index", given.index, "URL",
      "Another index to install from, such as that of nightlies");
  Add(bisect, "--install", given.install, "CMD",
      "Install with this, not uv; it gets {version}, {python}, {dir}");
  Add(bisect, "--base-python", given.base_python, "EXE",
      "The interpreter that environments are made from");
  Add(bisect, "--cache", given.cache, "DIR",
      "Where environments are kept (default ~/.cache/shardcheck)");
  bisect.add_flag("--all", given.all, "Try every version, to see a history that is not monotonic");
  Add(bisect, "--ranks", request.ranks, "gloo|nccl", "The backend (default: the case's)");
  Add(bisect, "--device", request.device, "cpu|cuda", "Where tensors live (default: the case's)");
  Add(bisect, "--out", request.out, "DIR", "Where repro scripts and logs go (default .shardcheck)");
  AddSeconds(bisect, "--timeout", request.timeout_seconds, kTimeoutHelp);
  AddReportOptions(bisect, request.outputs);
}

void AddResumeOptions(CLI::App& resume, Request& request) {
  Add(resume, "COMMAND", request.script, "",
      "After --: a script that saves in {dir}, and resumes from there when it is started again")
      ->required();
  Add(resume, "--compare", request.compared, "PATH", "The checkpoint that it leaves in {dir}")
      ->required();
  AddKeyFilters(resume, request.checkpoint);
  resume.add_flag("--tensors-only", request.checkpoint.tensors_only, kTensorsOnlyHelp);
  Add(resume, "--cases", request.cases, "N", "Kill it at most this often (default 32)")
      ->transform(AtLeast(1, "a positive whole number"));
  AddSeed(resume, request, "The same seed chooses the same kills (default 0)");
  AddSeconds(resume, "--timeout", request.timeout_seconds,
             "What a run gets beyond five times the first (default 60)");
  Add(resume, "--out", request.out, "DIR", "Where {dir} is made and logs go (default .shardcheck)");
  AddReportOptions(resume, request.outputs);
}

void AddExamples(CLI::App& app) {
  const std::map<std::string, Names> examples = {
      {"run",
       {"subjects.py", "subjects.py::embedding --world 2,3 --property load --python env/bin/python",
        "suite.toml --shard 1/2 --require 'nccl,world>=2' --junit report.xml"}},
      {"hunt", {"--time 600 --python nightly/bin/python", "--known none --property optimizer"}},
      {"map", {"engine.py::llama --world 4 --param layers=32 --html map.html"}},
      {"replay", {".shardcheck/embedding-load/case.json"}},
      {"resume",
       {"--compare final.safetensors -- python train.py --out {dir}",
        "--compare step-100::model -- torchrun --nproc-per-node 2 train.py --out {dir}"}},
      {"golden", {"record subjects.py --dir golden", "check subjects.py --dir golden"}},
      {"doctor", {"--python env/bin/python --require nccl"}},
      {"inspect", {"checkpoints/step-100", "checkpoints"}},
      {"diff",
       {"model.safetensors checkpoints/step-100::model --close",
        "old/step-100 new/step-100 --shard 3/16 --json shard-3.json"}},
      {"consolidate", {"checkpoints/step-100::model model.safetensors"}},
      {"bisect",
       {"case.json --python old/bin/python --python new/bin/python",
        "case.json --versions 2.4.1,2.5.1,2.6.0",
        "case.json --package torchtune --versions 0.4.0,0.5.0 --with torchao==0.7.0"}},
      {"merge", {"shard-1.json shard-2.json --html report.html"}},
      {"init", {"checks"}},
      {"completion", {"bash > ~/.local/share/bash-completion/completions/shardcheck"}}};
  for (const auto& [command, lines] : examples) {
    const std::string start = "\n  shardcheck " + command + " ";
    app.get_subcommand(command)->footer("Examples:" + start + Join(lines, start));
  }
}

}  // namespace

void DeclareOptions(CLI::App& app, Options& options) {
  app.set_version_flag("--version", fmt::format("shardcheck {}", Version()));
  app.require_subcommand(0, 1);
  Request& request = options.request;
  const auto add = [&](Command command, const char* help) -> CLI::App& {
    return AddCommand(app, command, request, help);
  };
  AddRankCommands(app, options);
  AddResumeOptions(add(Command::kResume, "Kill a training script, and check what it resumes to"),
                   request);
  AddCheckpointCommands(app, request);
  AddBisectOptions(add(Command::kBisect, "Find the version in which a saved case changes"),
                   options);
  CLI::App& merge = add(Command::kMerge, "Join the JSON reports of run --shard or diff --shard");
  Add(merge, "REPORT", request.targets, "", "")->required();
  Add(merge, "--baseline", request.baseline, "PATH", kBaselineHelp);
  AddReportOptions(merge, request.outputs);
  Add(add(Command::kInit, "Write a first subject and suite"), "DIR", request.starter_folder, "",
      "Where (default: here)");
  app.add_subcommand("completion", "Print a script that completes this command in a shell")
      ->add_option("SHELL", options.shell)
      ->required()
      ->check(CLI::IsMember({"bash", "zsh"}));
  AddExamples(app);
  app.footer(
      "Start with: shardcheck init && shardcheck run suite.toml\n"
      "Exit codes: 0 all agrees, 1 a finding, 2 bad input, 3 could not check, 70 our fault.");
}

}  // namespace shardcheck
