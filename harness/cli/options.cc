#include "harness/cli/options.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>

#include "harness/core/base/embedded.h"
#include "harness/core/base/errors.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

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

// Given twice, a comma-separated option has both lists.
void AddList(CLI::App& command, const char* name, std::string& list, const char* type,
             const std::string& help) {
  command.add_option(name, list, help)->type_name(type)->join(',');
}

void AddReportOptions(CLI::App& command, Outputs& outputs) {
  command.add_option("--json", outputs.json, "Write a JSON report")->type_name("PATH");
  command.add_option("--junit", outputs.junit, "Write JUnit XML")->type_name("PATH");
  command.add_option("--html", outputs.html, "Write one self-contained page")->type_name("PATH");
  command.add_option("--markdown", outputs.markdown, "Write a Markdown summary")->type_name("PATH");
  command.add_flag("--github", outputs.github,
                   "Annotate a GitHub Actions job, and write its summary");
}

void AddBaselineOption(CLI::App& command, Options& options) {
  command
      .add_option("--baseline", options.request.baseline,
                  "Exit 3 if this earlier JSON report covered more")
      ->type_name("PATH");
}

RunnerShard ParseShard(const std::string& text) {
  RunnerShard shard{0, 0};
  const char* end = text.data() + text.size();
  const char* slash = std::from_chars(text.data(), end, shard.index).ptr;
  if (slash == end || *slash != '/' || std::from_chars(slash + 1, end, shard.count).ptr != end ||
      !shard.valid()) {
    throw BadInput(
        fmt::format("--shard takes K/N with K from 1 to N, such as 2/4, not '{}'", text));
  }
  return shard;
}

void AddShardOption(CLI::App& command, Options& options, const char* help) {
  command
      .add_option_function<std::string>(
          "--shard",
          [&options](const std::string& text) { options.request.shard = ParseShard(text); }, help)
      ->type_name("K/N");
}

void AddTimeoutOption(CLI::App& command, Options& options) {
  command
      .add_option("--timeout", options.request.timeout_seconds,
                  "How long one step may take (default 60)")
      ->type_name("SECONDS")
      ->transform(AtLeast(1e-3, "a positive number of seconds"));
}

void AddInterpreterOptions(CLI::App& command, Options& options) {
  command
      .add_option("--python", options.request.python,
                  "The interpreter to check; it needs only torch 2.3 or later")
      ->type_name("EXE");
  command.add_option("--device", options.request.device, "Where tensors live")
      ->type_name("cpu|cuda");
  AddTimeoutOption(command, options);
  AddReportOptions(command, options.request.outputs);
}

void AddRankOptions(CLI::App& command, Options& options) {
  command
      .add_option("--ranks", options.request.ranks,
                  "The backend (default: nccl with two GPUs or more, else gloo)")
      ->type_name(Join(KindsOfRanks(), "|"));
  AddList(command, "--require", options.requirements, "LIST",
          "Exit 3 unless cases ran this way, e.g. nccl,cuda,world>=2");
}

void AddToleranceOption(CLI::App& command, Names& rules) {
  command
      .add_option("--tolerance", rules, "Allow a difference under matching keys; may be repeated")
      ->type_name("GLOB[:DTYPE]=RTOL,ATOL")
      ->allow_extra_args(false);
}

void AddFindingOptions(CLI::App& command, Options& options, const char* known_help) {
  AddToleranceOption(command, options.tolerances);
  command.add_option("--known", options.request.known, known_help)->type_name("FILE|none");
  command
      .add_option("--out", options.request.out,
                  "Where saved cases, repro scripts and logs go (default .shardcheck)")
      ->type_name("DIR");
}

void AddTargets(CLI::App& command, Options& options) {
  command
      .add_option("TARGET", options.request.targets,
                  "file.py, hf:NAME, package.module:factory, a C++ subject executable or, for run, "
                  "suite.toml; add ::name for one subject")
      ->type_name("")
      ->required();
  command.add_flag("--trust-remote-code", options.request.trust_remote_code,
                   "Let hf:NAME run the code that comes with a model");
  command.add_flag("--pretrained", options.request.pretrained,
                   "Check hf:NAME at full size, with its real weights");
}

void AddTimeOption(CLI::App& command, Options& options, const char* help) {
  command.add_option("--time", options.request.time_seconds, help)
      ->type_name("SECONDS")
      ->transform(AtLeast(1e-3, "a positive number of seconds"));
}

void AddDrawingOptions(CLI::App& command, Options& options, const char* cases_help) {
  if (command.get_name() != "hunt") AddTargets(command, options);
  AddList(command, "--property", options.properties, "LIST",
          fmt::format("Some of {} (default: all that apply)", ListProperties(PropertiesOf({}))));
  AddList(command, "--world", options.worlds, "LIST", "World sizes to draw from (default 1,2,3,4)");
  command.add_option("--cases", options.request.cases, cases_help)
      ->type_name("N")
      ->transform(AtLeast(1, "a positive whole number"));
  command
      .add_option("--seed", options.request.given_seed,
                  "The same seed draws the same cases (default 0)")
      ->type_name("N")
      ->transform(AtLeast(uint64_t{0}, "a whole number from 0 up"));
}

void AddCommands(CLI::App& app, Options& options) {
  constexpr const char* kKnownHelp =
      "PyTorch bugs to list without failing (default: those we know)";
  const auto add = [&](CLI::App& parent, Command command, const char* name,
                       const char* help) -> CLI::App& {
    CLI::App& child = *parent.add_subcommand(name, help);
    child.callback([&options, command] { options.request.command = command; });
    AddInterpreterOptions(child, options);
    AddRankOptions(child, options);
    return child;
  };
  CLI::App& run = add(app, Command::kRun, "run", "Check subjects on generated cases");
  AddDrawingOptions(run, options, "Cases for each subject and property (default 100)");
  AddTimeOption(run, options, "Stop drawing cases after this long in all");
  AddFindingOptions(run, options, kKnownHelp);
  AddShardOption(run, options, "Run this runner's part of the checks; `merge` joins the reports");
  AddBaselineOption(run, options);

  CLI::App& hunt = add(app, Command::kHunt, "hunt", "Check PyTorch itself, on generated models");
  AddDrawingOptions(hunt, options, "Stop after this many cases for each property");
  AddTimeOption(hunt, options, "How long to hunt (default 300, unless --cases is given)");
  AddFindingOptions(hunt, options, kKnownHelp);

  CLI::App& replay = add(app, Command::kReplay, "replay", "Run one saved case again");
  replay.add_option("CASE", options.request.case_file, "A case.json, or its folder")
      ->type_name("")
      ->required();
  replay.add_flag("--git-bisect", options.request.git_bisect, "Exit as `git bisect run` expects");
  AddFindingOptions(replay, options, "PyTorch bugs to list without failing (default: none)");

  CLI::App& golden =
      *app.add_subcommand("golden", "Record or check golden tensors")->require_subcommand(0, 1);
  CLI::App& record =
      add(golden, Command::kGoldenRecord, "record", "Record what one device computes");
  AddDrawingOptions(record, options, "Goldens for each subject and property (default 10)");
  AddToleranceOption(record, options.tolerances);
  record.add_option("--out", options.request.out)->group("");
  record.add_flag("--overwrite", options.request.overwrite, "Replace goldens that exist");
  CLI::App& check =
      add(golden, Command::kGoldenCheck, "check", "Hold one device and ranks to the goldens");
  AddDrawingOptions(check, options, "Runs of each golden at each world size (default 1)");
  AddFindingOptions(check, options, kKnownHelp);
  run.add_flag("--memory", options.request.memory,
               "Report each rank's peak memory for small models too");
  for (CLI::App* command : {&run, &check}) {
    command->add_flag("--cluster", options.request.cluster,
                      "Spread ranks over the machines that torchrun or srun started this on");
  }
  for (CLI::App* command : {&record, &check}) {
    command->add_option("--dir", options.request.golden_dir, "The goldens' folder")
        ->type_name("DIR")
        ->required();
  }
  add(app, Command::kDoctor, "doctor", "Say what this machine and interpreter can check");

  CLI::App& call = *add(app, Command::kCall, "call", "What shardcheck.on_ranks runs").group("");
  call.add_option("FILE", options.request.targets)->required();
  call.add_option("--name", options.request.call_name)->required();
  call.add_option("--world", options.worlds)->required();
}

void AddRepeated(CLI::App& command, const char* name, std::vector<std::string>& values,
                 const char* type, const char* help) {
  command.add_option(name, values, help)->type_name(type)->allow_extra_args(false);
}

void AddDiffOptions(CLI::App& diff, Options& options) {
  CheckpointRequest& given = options.request.checkpoint;
  diff.add_flag("--close", given.close, "Allow what torch.testing.assert_close allows");
  diff.add_option("--rtol", given.rtol, "Allow floats this error, relative to the expected value")
      ->type_name("X")
      ->transform(AtLeast(0.0, "a finite number from 0 up"));
  diff.add_option("--atol", given.atol, "Allow floats this absolute error")
      ->type_name("X")
      ->transform(AtLeast(0.0, "a finite number from 0 up"));
  AddToleranceOption(diff, given.tolerances);
  diff.add_flag("--ignore-dtype", given.ignore_dtype, "Let values of different dtypes agree");
  diff.add_flag("--tensors-only", given.tensors_only, "Leave out values such as step counts");
  AddShardOption(diff, options,
                 "Compare this runner's share of the tensors; `merge` joins the reports");
}

void AddConsolidateOptions(CLI::App& consolidate, Options& options) {
  CheckpointRequest& given = options.request.checkpoint;
  consolidate.add_option("OUT", given.out, "A .safetensors or .pt file, or a Hugging Face folder")
      ->type_name("")
      ->required();
  consolidate.add_flag("--overwrite", options.request.overwrite, "Replace OUT if it exists");
  consolidate.add_flag("--first-replica", given.first_replica,
                       "Where replicas differ, take the lowest rank's");
  consolidate.add_flag("--keep-wrappers", given.keep_wrappers,
                       "Keep _orig_mod and other wrappers' names in keys");
  consolidate.add_option("--config", given.config, "Copy config.json and the tokenizer from here")
      ->type_name("DIR");
  consolidate
      .add_option("--max-file-bytes", given.file_bytes_max,
                  "Split a folder's weights into files of this size (default 5000000000)")
      ->type_name("N")
      ->transform(AtLeast(int64_t{1}, "a positive whole number"));
}

void AddCheckpointCommands(CLI::App& app, Options& options) {
  constexpr const char* kPathHelp = "A file or folder; PATH::model keeps the keys under model.";
  CheckpointRequest& given = options.request.checkpoint;
  const auto add = [&](Command command, const char* name, const char* help) -> CLI::App& {
    CLI::App& child = *app.add_subcommand(name, help);
    child.callback([&options, command] { options.request.command = command; });
    const bool diffs = command == Command::kDiff;
    if (diffs) child.add_option("EXPECTED", given.expected, kPathHelp)->type_name("")->required();
    child.add_option(diffs ? "ACTUAL" : "CHECKPOINT", given.actual, kPathHelp)
        ->type_name("")
        ->required();
    AddRepeated(child, "--include", given.include, "GLOB",
                "Keep only matching keys; may be repeated");
    AddRepeated(child, "--exclude", given.exclude, "GLOB",
                "Leave matching keys out; may be repeated");
    AddRepeated(child, "--rename", given.renames, "[^]OLD=NEW",
                diffs ? "Replace text in ACTUAL's keys; may be repeated"
                      : "Replace text in keys; may be repeated");
    child.add_flag("--dequantize,--dequantise", given.dequantize, "Read 4-bit weights as floats");
    child.add_flag("--all", given.all, "Print every finding and key, however many");
    AddReportOptions(child, options.request.outputs);
    return child;
  };
  add(Command::kInspect, "inspect", "Check a checkpoint's health, or list a run's steps")
      .add_flag("--quick", given.quick, "Do not read the values");
  AddDiffOptions(add(Command::kDiff, "diff", "Compare two checkpoints, however they are sharded"),
                 options);
  AddConsolidateOptions(
      add(Command::kConsolidate, "consolidate", "Write a checkpoint's tensors whole"), options);
}

void AddBisectCommand(CLI::App& app, Options& options) {
  BisectRequest& given = options.request.bisect;
  CLI::App& bisect =
      *app.add_subcommand("bisect", "Find the version in which a saved case changes");
  bisect.callback([&options] { options.request.command = Command::kBisect; });
  const auto add = [&](const char* name, std::string& value, const char* type, const char* help) {
    return bisect.add_option(name, value, help)->type_name(type);
  };
  add("CASE", options.request.case_file, "", "A case.json, or its folder")->required();
  AddRepeated(bisect, "--python", given.pythons, "EXE", "An interpreter; repeat it, oldest first");
  AddList(bisect, "--versions", options.versions, "LIST",
          "Versions to install instead, oldest first");
  add("--package", given.package, "NAME", "Whose versions those are (default torch)");
  AddRepeated(bisect, "--with", given.companions, "REQUIREMENT",
              "Install this too; may be repeated");
  add("--index", given.index, "URL", "Another index to install from, such as that of nightlies");
  add("--install", given.install, "CMD",
      "Install with this, not uv; it gets {version}, {python}, {dir}");
  add("--base-python", given.base_python, "EXE", "The interpreter that environments are made from");
  add("--cache", given.cache, "DIR", "Where environments are kept (default ~/.cache/shardcheck)");
  bisect.add_flag("--all", given.all, "Try every version, to see a history that is not monotonic");
  add("--ranks", options.request.ranks, "gloo|nccl", "The backend (default: the case's)");
  add("--device", options.request.device, "cpu|cuda", "Where tensors live (default: the case's)");
  add("--out", options.request.out, "DIR", "Where repro scripts and logs go (default .shardcheck)");
  AddTimeoutOption(bisect, options);
  AddReportOptions(bisect, options.request.outputs);
}

void AddGateCommands(CLI::App& app, Options& options) {
  CLI::App& merge =
      *app.add_subcommand("merge", "Join the JSON reports of run --shard or diff --shard");
  merge.callback([&options] { options.request.command = Command::kMerge; });
  merge.add_option("REPORT", options.request.targets)->type_name("")->required();
  AddBaselineOption(merge, options);
  AddReportOptions(merge, options.request.outputs);

  CLI::App& init = *app.add_subcommand("init", "Write a first subject and suite");
  init.callback([&options] { options.request.command = Command::kInit; });
  init.add_option("DIR", options.request.starter_folder, "Where (default: here)")->type_name("");
}

void AddExamples(CLI::App& app) {
  const std::map<std::string, Names> examples = {
      {"run",
       {"subjects.py", "subjects.py::embedding --world 2,3 --property load --python env/bin/python",
        "suite.toml --shard 1/2 --require 'nccl,world>=2' --junit report.xml"}},
      {"hunt", {"--time 600 --python nightly/bin/python", "--known none --property optimizer"}},
      {"replay", {".shardcheck/embedding-load/case.json"}},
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
  AddCommands(app, options);
  AddCheckpointCommands(app, options);
  AddBisectCommand(app, options);
  AddGateCommands(app, options);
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
