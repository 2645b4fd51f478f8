#include <cstdlib>
#include <fstream>
#include <random>

#include "harness/ranks/cluster/agent.h"
#include "harness/report/render/render.h"
#include "harness/report/report_json.h"
#include "harness/run/commands.h"

namespace shardcheck {
namespace {

// GitHub obeys any line of a log that starts with "::". Between two uses of this word it does not.
const std::string& ResumeWord() {
  static const std::string word =
      fmt::format("shardcheck-{:x}{:x}", std::random_device()(), std::random_device()());
  return word;
}

void BeginReports(const Request& request, Terminal& terminal) {
  RequireReportPaths(request);
  if (request.outputs.github) terminal.Print(fmt::format("::stop-commands::{}\n", ResumeWord()));
}

void WriteRenderings(const Request& request, const RunReport& report, Terminal& terminal) {
  const Outputs& outputs = request.outputs;
  const std::string command = Name(request.command);
  if (!outputs.junit.empty()) WriteFile(outputs.junit, RenderJunit(command, report));
  if (!outputs.html.empty()) WriteFile(outputs.html, RenderHtml(command, report));
  if (!outputs.markdown.empty()) WriteFile(outputs.markdown, RenderMarkdown(command, report));
  if (!outputs.github) return;
  terminal.Print(fmt::format("::{}::\n{}", ResumeWord(), RenderAnnotations(report)));
  if (const char* summary = std::getenv("GITHUB_STEP_SUMMARY")) {
    std::ofstream(summary, std::ios::app) << RenderMarkdown(command, report);
  }
}

// Writes every form of the report that is asked for, and returns its exit code.
int EndReports(const Request& request, const RunReport& report, Terminal& terminal) {
  if (!request.outputs.json.empty()) WriteFile(request.outputs.json, ReportJson(report));
  WriteRenderings(request, report, terminal);
  return report.conclusion().exit;
}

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
  const int exit = EndReports(request, report, terminal);
  return request.git_bisect ? BisectExit(request, job) : exit;
}

int EndAsBadInput(const Request& request, const std::string& problem, Terminal& terminal) {
  terminal.PrintError(problem);
  RunReport report;
  report.error = problem;
  report.gated = request.command == Command::kBisect || NeedsGate(request);
  if (request.share().count > 1) report.shard = request.shard;
  const int exit = EndReports(request, report, terminal);
  return request.git_bisect ? kBisectAbort : exit;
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
    const RunReport report = RunCheckpointCommand(request, terminal);
    WriteRenderings(request, report, terminal);
    return report.conclusion().exit;
  }
  if (command != kBisect && !NeedsGate(request)) return ExecuteJob(request, terminal);
  RunReport report;
  try {
    report = (command == kBisect ? BisectCase : RunGate)(request, terminal);
  } catch (const BadInput& error) {
    return EndAsBadInput(request, error.what(), terminal);
  }
  return EndReports(request, report, terminal);
}

int RefuseRequest(const Request& request, const std::string& problem, Terminal& terminal) {
  BeginReports(request, terminal);
  return EndAsBadInput(request, problem, terminal);
}

}  // namespace shardcheck
