#include <malloc.h>
#include <sys/resource.h>

#include <csignal>

#include "harness/checkpoint/formats/folder_layouts.h"
#include "harness/checkpoint/tools/consolidate.h"
#include "harness/checkpoint/tools/diff.h"
#include "harness/checkpoint/tools/selection.h"
#include "harness/cli/commands.h"
#include "harness/cli/outputs.h"
#include "harness/core/base/text.h"
#include "harness/report/checkpoint_report.h"

namespace shardcheck {
namespace {

void PrepareForManyFiles() {
  rlimit files = {};
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // A file size limit is then an error like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
}

OnProgress ProgressBar(Terminal& terminal) {
  return [&terminal](std::string_view activity, int64_t done, int64_t total) {
    constexpr int kWidth = 30;
    const double share = total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 1;
    const std::string bar(static_cast<int>(share * kWidth), '#');
    terminal.ShowProgress(fmt::format("[{:<{}}] {:3.0f}% {}", bar, kWidth, 100 * share, activity));
  };
}

// Rename rules apply to the last checkpoint on the command line, and filters after them.
Checkpoint OpenArgument(const Options& options, const std::string& argument) {
  const CheckpointOptions& given = options.checkpoint;
  // Only the first shard reports on keys that one side lacks.
  const bool checks_copies = options.command != Command::kInspect && options.shard.index == 1;
  Checkpoint checkpoint = OpenSelected(argument, {given.dequantize, checks_copies});
  if (&argument == &given.actual) RenameKeys(given.renames, checkpoint);
  FilterKeys({given.include, given.exclude, given.tensors_only}, checkpoint);
  return checkpoint;
}

void DiffArguments(const Options& options, const OnProgress& progress, CheckpointRun& run) {
  const CheckpointOptions& given = options.checkpoint;
  DiffOptions allowed{given.close, given.rtol, given.atol, {}, given.ignore_dtype};
  if (options.given.contains("--shard")) {
    run.shard = {options.shard.index, options.shard.count};
    allowed.share = options.shard.index;
    allowed.share_count = options.shard.count;
  }
  for (const std::string& rule : options.tolerances)
    allowed.rules.push_back(ParseToleranceRule(rule));
  const Checkpoint expected = OpenArgument(options, given.expected);
  const Checkpoint actual = OpenArgument(options, given.actual);
  run.inputs = {Summarize("expected", expected), Summarize("actual", actual)};
  Diff(expected, actual, allowed, progress, run.result);
}

void ListSteps(const fs::path& folder, const Names& choices, const OnProgress& progress,
               CheckpointRun& run) {
  run.run_folder = folder;
  run.steps = SurveySteps(folder, choices, progress);
  Names others = choices;
  for (const SavedStep& step : run.steps) {
    std::erase(others, step.name);
    if (!step.problem.empty()) run.result.findings.push_back({"layout", {step.name}, step.problem});
  }
  if (!others.empty()) {
    run.result.notes.push_back("not named as steps, and not inspected: " + QuotedFew(others));
  }
}

void InspectArgument(const Options& options, const OnProgress& progress, CheckpointRun& run) {
  const std::string& path = options.checkpoint.actual;
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  Checkpoint checkpoint;
  try {
    checkpoint = OpenArgument(options, path);
  } catch (const Ambiguous& ambiguous) {
    if (!is_folder || (ambiguous.folder() != path && ambiguous.folder() != RunFolderOf(path)))
      throw;
    ListSteps(ambiguous.folder(), ambiguous.choices(), progress, run);
    if (run.steps.empty()) throw;
    return;
  } catch (const BadInput&) {
    // Whoever cannot load the step that `latest` names wants to know of the others.
    if (is_folder) ListSteps(path, {}, progress, run);
    if (run.steps.size() < 2) run.steps.clear();
    throw;
  }
  if (is_folder) ListSteps(path, {}, progress, run);
  run.inputs = {Summarize("checkpoint", checkpoint)};
  run.inspection = Inspect(checkpoint, !options.checkpoint.quick, progress, run.result);
  run.inspected = std::move(checkpoint);
}

void ConsolidateArgument(const Options& options, const OnProgress& progress, CheckpointRun& run) {
  const CheckpointOptions& given = options.checkpoint;
  if (given.out.empty()) throw BadInput("OUT is empty");
  Checkpoint checkpoint = OpenArgument(options, given.actual);
  if (!given.keep_wrappers) UnwrapKeys(checkpoint);
  run.inputs = {Summarize("checkpoint", checkpoint)};
  Consolidate(std::move(checkpoint),
              {given.out, options.overwrite, given.first_replica, given.config, given.dequantize,
               given.file_bytes_max},
              progress, run.result);
  if (run.result.findings.empty()) run.output = given.out;
}

}  // namespace

int RunCheckpointCommand(const Options& options, Terminal& terminal) {
  PrepareForManyFiles();
  const Clock::time_point start = Clock::now();
  const bool diffs = options.command == Command::kDiff;
  const bool inspects = options.command == Command::kInspect;
  CheckpointRun run{diffs ? "compared" : inspects ? "checked" : "written"};
  try {
    const auto command = diffs ? DiffArguments : inspects ? InspectArgument : ConsolidateArgument;
    command(options, ProgressBar(terminal), run);
  } catch (const BadInput& error) {
    run.error = error.what();
    run.result = {};
  } catch (const Interrupted&) {
    run.obstacle = "the command was interrupted";
  } catch (const Unavailable& error) {
    run.obstacle = error.what();
  } catch (const std::bad_alloc&) {
    run.result = {};
    run.obstacle = kOutOfMemory;
  }
  if (!run.obstacle.empty()) run.result.tensors = run.result.bytes = 0;
  run.seconds = Since(start).count();
  // A large report is one block, which cannot reuse the many small ones that the checkpoints left.
  malloc_trim(0);
  if (run.error.empty()) {
    terminal.Print(RenderCheckpointRun(run, options.checkpoint.all, terminal.colour()));
  } else {
    terminal.Print(RenderSteps(run));
    terminal.PrintError(OneLine(run.error));
  }
  if (!options.json.empty()) WriteFile(options.json, CheckpointJson(run));
  if (WantsRenderings(options)) {
    WriteRenderings(options, ViewCheckpointRun(options.command_name, run), terminal);
  }
  return run.Exit();
}

}  // namespace shardcheck
