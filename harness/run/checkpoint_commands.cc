#include <malloc.h>
#include <sys/resource.h>

#include <csignal>

#include "harness/checkpoint/formats/folder_layouts.h"
#include "harness/checkpoint/rearranged/rearranged.h"
#include "harness/checkpoint/rearranged/renames.h"
#include "harness/checkpoint/tools/consolidate.h"
#include "harness/checkpoint/tools/diff.h"
#include "harness/checkpoint/tools/selection.h"
#include "harness/core/base/text.h"
#include "harness/report/checkpoint_report.h"
#include "harness/run/commands.h"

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
Checkpoint OpenArgument(const Request& request, const std::string& argument) {
  const CheckpointRequest& given = request.checkpoint;
  // Only the first shard reports on keys that one side lacks.
  const bool checks_copies = request.command != Command::kInspect && request.share().index == 1;
  Checkpoint checkpoint = OpenSelected(argument, {given.dequantize, checks_copies});
  if (&argument == &given.actual) RenameKeys(given.renames, checkpoint);
  FilterKeys({given.include, given.exclude, given.tensors_only}, checkpoint);
  return checkpoint;
}

void DiffArguments(const Request& request, const OnProgress& progress, CheckpointRun& run) {
  const CheckpointRequest& given = request.checkpoint;
  DiffOptions allowed{given.close, given.rtol, given.atol, {}, given.ignore_dtype};
  run.shard = request.shard;
  allowed.share = request.share().index;
  if (request.shard) allowed.share_count = request.shard->count;
  for (const std::string& rule : given.tolerances)
    allowed.rules.push_back(ParseToleranceRule(rule));
  const Checkpoint expected = OpenArgument(request, given.expected);
  const Checkpoint actual = OpenArgument(request, given.actual);
  run.inputs = {Summarize("expected", expected), Summarize("actual", actual)};
  if (given.rearranged) return DiffRearranged(expected, actual, progress, run.result);
  Diff(expected, actual, allowed, progress, run.result);
  if (allowed.share == 1) SuggestRearranged(expected, actual, run.result);
}

void ListSteps(const fs::path& folder, const Names& choices, const OnProgress& progress,
               CheckpointRun& run) {
  run.run_folder = folder;
  run.steps = SurveySteps(folder, choices, progress);
  Names others = choices;
  for (const SavedStep& step : run.steps) {
    std::erase(others, step.name);
    if (step.problem.empty()) continue;
    run.result.findings.push_back({Code::kFilesDamaged, {step.name}, step.problem});
  }
  if (!others.empty()) {
    run.result.notes.push_back("not named as steps, and not inspected: " + QuotedFew(others));
  }
}

void InspectArgument(const Request& request, const OnProgress& progress, CheckpointRun& run) {
  const std::string& path = request.checkpoint.actual;
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  Checkpoint checkpoint;
  try {
    checkpoint = OpenArgument(request, path);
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
  run.inspection = Inspect(checkpoint, !request.checkpoint.quick, progress, run.result);
  run.inspected = std::move(checkpoint);
}

void ConsolidateArgument(const Request& request, const OnProgress& progress, CheckpointRun& run) {
  const CheckpointRequest& given = request.checkpoint;
  if (given.out.empty()) throw BadInput("OUT is empty");
  Checkpoint checkpoint = OpenArgument(request, given.actual);
  if (!given.keep_wrappers) UnwrapKeys(checkpoint);
  run.inputs = {Summarize("checkpoint", checkpoint)};
  Consolidate(std::move(checkpoint),
              {given.out, request.overwrite, given.first_replica, given.config, given.dequantize,
               given.file_bytes_max},
              progress, run.result);
  if (run.result.findings.empty()) run.output = given.out;
}

}  // namespace

RunReport RunCheckpointCommand(const Request& request, Terminal& terminal) {
  PrepareForManyFiles();
  const Clock::time_point start = Clock::now();
  const bool diffs = request.command == Command::kDiff;
  const bool inspects = request.command == Command::kInspect;
  CheckpointRun run{diffs ? "compared" : inspects ? "checked" : "written"};
  try {
    const auto command = diffs ? DiffArguments : inspects ? InspectArgument : ConsolidateArgument;
    command(request, ProgressBar(terminal), run);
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
    terminal.Print(RenderCheckpointRun(run, request.checkpoint.all, terminal.colour()));
  } else {
    terminal.Print(RenderSteps(run));
    terminal.PrintError(OneLine(run.error));
  }
  if (!request.outputs.json.empty()) WriteFile(request.outputs.json, CheckpointJson(run));
  return ReportOf(std::move(run));
}

}  // namespace shardcheck
