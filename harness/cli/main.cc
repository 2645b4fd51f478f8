#include <algorithm>
#include <cstdio>
#include <string_view>

#include "harness/cli/choices.h"
#include "harness/cli/command_line.h"
#include "harness/cli/commands.h"
#include "harness/cli/job.h"
#include "harness/cli/outputs.h"
#include "harness/core/base/interrupt.h"
#include "harness/ranks/cluster/agent.h"
#include "harness/run/reports.h"

namespace shardcheck {
namespace {

// `git bisect run` stops at any code above 127.
constexpr int kBisectAbort = 128;

bool ReadsCheckpoints(Command command) {
  return command == Command::kInspect || command == Command::kDiff ||
         command == Command::kConsolidate;
}

// The first machine has the result, so the others succeed if they served to the end.
int LendRanks(const Options& options, const Launch& launch, Terminal& terminal) {
  std::vector<fs::path> files;
  for (const Target& target : ParseTargets(options)) files.push_back(target.file);
  try {
    ServeCluster(launch, ChoosePython(options.python), files);
    return kExitAgree;
  } catch (const Unavailable& error) {
    terminal.PrintError(error.what());
  } catch (const Interrupted& stop) {
    terminal.PrintError(stop.what());
  }
  return kExitUnchecked;
}

Conclusion ConcludeJob(const Options& options, Terminal& terminal) {
  const JobResult job = RunJob(options, terminal);
  const RunResult& run = job.run;
  if (!run.compares) {
    for (const std::string& obstacle : run.obstacles) terminal.PrintError(obstacle);
  } else if (run.Exit() != kExitBadInput || run.Total().compared > 0) {
    terminal.Print(RenderSummary(run, terminal.colour()));
  }
  if (!options.git_bisect) return {job.report, run.Exit()};
  return {job.report, job.aborts ? kBisectAbort : BisectExit(options, run)};
}

Conclusion Conclude(const Options& options, Terminal& terminal) {
  const bool bisects = options.command == Command::kBisect;
  if (!bisects && !NeedsGate(options)) return ConcludeJob(options, terminal);
  try {
    return (bisects ? BisectCase : RunGate)(options, terminal);
  } catch (const BadInput& error) {
    terminal.PrintError(error.what());
    Json report = EmptyReport();
    report["error"] = error.what();
    return {report, kExitBadInput};
  }
}

// Libraries allocate in destructors and on other threads, where nothing can catch a failure.
void ExplainTermination() {
  static const std::terminate_handler abort = std::set_terminate([] {
    try {
      if (std::current_exception()) throw;
    } catch (const std::bad_alloc&) {
      std::fprintf(stderr, "shardcheck: %s\n", kOutOfMemory);
      std::_Exit(kExitUnchecked);
    } catch (...) {
      abort();
    }
    abort();
  });
}

int Execute(const Options& options, Terminal& terminal) {
  if (options.command == Command::kInit) {
    WriteStarter(options.starter_folder, terminal);
    return kExitAgree;
  }
  if (options.cluster && !NeedsGate(options)) {
    const Launch launch = ReadLaunch();
    if (launch.machine > 0) return LendRanks(options, launch, terminal);
  }
  BeginReports(options, terminal);
  if (ReadsCheckpoints(options.command)) return RunCheckpointCommand(options, terminal);
  const Conclusion conclusion = Conclude(options, terminal);
  WriteReports(options, conclusion.report, terminal);
  return conclusion.code;
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) {
  const bool bisects =
      std::find(argv, argv + argc, std::string_view("--git-bisect")) != argv + argc;
  shardcheck::Terminal terminal;
  try {
    shardcheck::ExplainTermination();
    shardcheck::CatchInterrupts();
    const auto options = shardcheck::ParseCommandLine(argc, argv);
    return options ? shardcheck::Execute(*options, terminal) : 0;
  } catch (const shardcheck::BadInput& error) {
    terminal.PrintError(error.what());
    return bisects ? shardcheck::kBisectAbort : int{shardcheck::kExitBadInput};
  } catch (const shardcheck::Unavailable& error) {
    terminal.PrintError(error.what());
    return bisects ? shardcheck::kBisectAbort : int{shardcheck::kExitUnchecked};
  } catch (const std::bad_alloc&) {
    terminal.PrintError(shardcheck::kOutOfMemory);
    return bisects ? shardcheck::kBisectAbort : int{shardcheck::kExitUnchecked};
  } catch (const std::exception& error) {
    terminal.PrintError(std::string("a fault in shardcheck itself; please report it: ") +
                        error.what());
    return bisects ? shardcheck::kBisectAbort : int{shardcheck::kExitInternal};
  }
}
