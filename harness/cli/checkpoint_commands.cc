#include <sys/resource.h>

#include <csignal>

#include "harness/checkpoints/consolidate.h"
#include "harness/checkpoints/diff.h"
#include "harness/checkpoints/selection.h"
#include "harness/cli/commands.h"
#include "harness/cli/outputs.h"
#include "harness/formats/sniff.h"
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

// A report is written even if a checkpoint cannot be opened, so its files may not be known.
void RequireReportPath(const Options& options, const std::string& report) {
  const fs::path path = report;
  std::error_code error;
  bool is_data = path.lexically_normal() == fs::path(options.checkpoint.out).lexically_normal();
  if (fs::is_regular_file(path, error) && !report.starts_with("/dev/")) {
    const Container container = Sniff(OpenRange(path));
    is_data |= report.ends_with(".index.json") ||
               (container != Container::kJson && container != Container::kEmpty &&
                container != Container::kUnknown);
  }
  if (is_data) throw BadInput(fmt::format("a report would replace the checkpoint {}", report));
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
Checkpoint OpenArgument(const CheckpointOptions& options, const std::string& argument) {
  Checkpoint checkpoint = OpenSelected(argument, {options.dequantize});
  if (&argument == &options.actual) RenameKeys(options.renames, checkpoint);
  FilterKeys({options.include, options.exclude, options.tensors_only}, checkpoint);
  return checkpoint;
}

void DiffArguments(const Options& options, const OnProgress& progress, CheckpointRun& run) {
  const CheckpointOptions& given = options.checkpoint;
  DiffOptions allowed{given.close, given.rtol, given.atol, {}, given.ignore_dtype};
  for (const std::string& rule : options.tolerances)
    allowed.rules.push_back(ParseToleranceRule(rule));
  const Checkpoint expected = OpenArgument(given, given.expected);
  const Checkpoint actual = OpenArgument(given, given.actual);
  run.inputs = {Summarize("expected", expected), Summarize("actual", actual)};
  Diff(expected, actual, allowed, progress, run.result);
}

void InspectArgument(const Options& options, const OnProgress& progress, CheckpointRun& run) {
  Checkpoint checkpoint = OpenArgument(options.checkpoint, options.checkpoint.actual);
  run.inputs = {Summarize("checkpoint", checkpoint)};
  run.inspection = Inspect(checkpoint, !options.checkpoint.quick, progress, run.result);
  run.inspected = std::move(checkpoint);
}

void ConsolidateArgument(const Options& options, const OnProgress& progress, CheckpointRun& run) {
  const CheckpointOptions& given = options.checkpoint;
  if (given.out.empty()) throw BadInput("OUT is empty");
  Checkpoint checkpoint = OpenArgument(given, given.actual);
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
  for (const std::string& report : ReportPaths(options)) RequireReportPath(options, report);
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
    run.interrupted = true;
    run.result.tensors = run.result.bytes = 0;
  }
  run.seconds = Since(start).count();
  if (run.error.empty()) {
    terminal.Print(RenderCheckpointRun(run, options.checkpoint.all, terminal.colour()));
  } else {
    terminal.PrintError(OneLine(run.error));
  }
  if (!options.json.empty()) WriteFile(options.json, CheckpointJson(run));
  if (WantsRenderings(options)) WriteRenderings(options, ParseJson(CheckpointJson(run)), terminal);
  return run.Exit();
}

}  // namespace shardcheck
