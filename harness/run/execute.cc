#include "harness/ranks/cluster/agent.h"
#include "harness/run/commands.h"
#include "harness/run/outputs.h"

namespace shardcheck {
namespace {

// The first machine has the result, so the others succeed if they served to the end.
int LendRanks(const Request& request, const Launch& launch, Terminal& terminal) {
  std::vector<fs::path> files;
  for (const Target& target : TargetsOf(request)) files.push_back(target.file);
  try {
    ServeCluster(launch, ChoosePython(request.python), files);
    return kExitAgree;
  } catch (const Unavailable& error) {
    terminal.PrintError(error.what());
  } catch (const Interrupted& stop) {
    terminal.PrintError(stop.what());
  }
  return kExitUnchecked;
}

int ExecuteJob(const Request& request, Terminal& terminal) {
  const Job job = RunJob(request, terminal);
  const RunReport& report = job.report;
  if (report.ruling) {
    for (const std::string& gap : report.gaps) terminal.PrintError(gap);
  } else if (report.HasMoreThanAnError()) {
    terminal.Print(RenderSummary(report, terminal.colour()));
  }
  WriteReports(request, report, terminal);
  return request.git_bisect ? BisectExit(request, job) : report.conclusion().exit;
}

RunReport ReportBadInput(const std::string& problem, bool gated, Terminal& terminal) {
  terminal.PrintError(problem);
  return {.error = problem, .gated = gated};
}

}  // namespace

int Execute(const Request& request, Terminal& terminal) {
  using enum Command;
  const Command command = request.command;
  if (command == kInit) {
    WriteStarter(request.starter_folder, terminal);
    return kExitAgree;
  }
  if (request.cluster && !NeedsGate(request)) {
    const Launch launch = ReadLaunch();
    if (launch.machine > 0) return LendRanks(request, launch, terminal);
  }
  BeginReports(request, terminal);
  if (command == kInspect || command == kDiff || command == kConsolidate) {
    return RunCheckpointCommand(request, terminal);
  }
  if (command != kBisect && !NeedsGate(request)) return ExecuteJob(request, terminal);
  RunReport report;
  try {
    report = (command == kBisect ? BisectCase : RunGate)(request, terminal);
  } catch (const BadInput& error) {
    report = ReportBadInput(error.what(), /*gated=*/true, terminal);
  }
  WriteReports(request, report, terminal);
  return report.conclusion().exit;
}

int RefuseRequest(const Request& request, const std::string& problem, Terminal& terminal) {
  BeginReports(request, terminal);
  RunReport report = ReportBadInput(problem, NeedsGate(request), terminal);
  if (request.share().count > 1) report.shard = request.shard;
  WriteReports(request, report, terminal);
  return request.git_bisect ? kBisectAbort : report.conclusion().exit;
}

}  // namespace shardcheck
