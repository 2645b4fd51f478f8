#include <algorithm>
#include <string_view>

#include "harness/base/interrupt.h"
#include "harness/cli/commands.h"
#include "harness/report/json_report.h"

namespace shardcheck {
namespace {

// `git bisect run` stops at any code above 127.
constexpr int kBisectAbort = 128;

bool ReadsCheckpoints(Command command) {
  return command == Command::kInspect || command == Command::kDiff ||
         command == Command::kConsolidate;
}

bool Compares(Command command) {
  return command != Command::kDoctor && command != Command::kGoldenRecord;
}

// Returns the fields that the command adds to the JSON report.
Json Dispatch(const Options& options, Terminal& terminal, RunResult& run) {
  switch (options.command) {
    case Command::kDoctor:
      return Doctor(options, terminal, run);
    case Command::kGoldenRecord:
      return RecordGoldens(options, terminal, run);
    case Command::kGoldenCheck:
      CheckGoldens(options, terminal, run);
      break;
    case Command::kReplay:
      ReplayCase(options, terminal, run);
      break;
    case Command::kRun:
      RunSubjects(options, terminal, run);
      break;
    case Command::kInspect:
    case Command::kDiff:
    case Command::kConsolidate:
      SHARDCHECK_ASSERT(!ReadsCheckpoints(options.command));
  }
  return Json::object();
}

// Every way in which a command can end becomes a report and an exit code here.
int Execute(const Options& options, Terminal& terminal) {
  if (ReadsCheckpoints(options.command)) return RunCheckpointCommand(options, terminal);
  if (!options.json.empty()) RequireWritable(options.json);
  const Clock::time_point start = Clock::now();
  RunResult run;
  run.compares = Compares(options.command);
  Json additions = Json::object();
  // Whether a bisect should stop, since no other commit would do better.
  bool aborts = false;
  try {
    additions = Dispatch(options, terminal, run);
  } catch (const BadImport& error) {
    run.error = error.what();
  } catch (const BadInput& error) {
    run.error = error.what();
    aborts = true;
  } catch (const Unavailable& error) {
    run.obstacles.emplace_back(error.what());
  } catch (const Interrupted&) {
    run.obstacles.emplace_back("the run was interrupted");
    aborts = true;
  }
  run.seconds = Since(start).count();

  if (!run.error.empty()) terminal.PrintError(run.error);
  if (!run.compares) {
    for (const std::string& obstacle : run.obstacles) terminal.PrintError(obstacle);
  } else if (run.Exit() != kExitBadInput || run.Total().compared > 0) {
    terminal.Print(RenderSummary(run, terminal.colour()));
  }
  if (!options.json.empty()) {
    Json report = JsonReport(run);
    report.update(additions);
    WriteFile(options.json, Dump(report, 1) + "\n");
  }
  if (!options.git_bisect) return run.Exit();
  return aborts ? kBisectAbort : BisectExit(options, run);
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) {
  const bool bisects =
      std::find(argv, argv + argc, std::string_view("--git-bisect")) != argv + argc;
  shardcheck::Terminal terminal;
  try {
    shardcheck::CatchInterrupts();
    const auto options = shardcheck::ParseCommandLine(argc, argv);
    return options ? shardcheck::Execute(*options, terminal) : 0;
  } catch (const shardcheck::BadInput& error) {
    terminal.PrintError(error.what());
    return bisects ? shardcheck::kBisectAbort : int{shardcheck::kExitBadInput};
  } catch (const std::exception& error) {
    terminal.PrintError(std::string("a fault in shardcheck itself; please report it: ") +
                        error.what());
    return bisects ? shardcheck::kBisectAbort : int{shardcheck::kExitInternal};
  }
}
