#include "shardcheck/check.h"

#include <cstdio>
#include <cstdlib>

#include "harness/core/base/interrupt.h"
#include "harness/core/base/process.h"
#include "harness/core/base/text.h"
#include "harness/libtorch/subject/server.h"
#include "harness/protocol/program.h"
#include "harness/report/results.h"
#include "harness/run/commands.h"

namespace shardcheck {
namespace {

// Runs a command in this process, and prints what the command line would.
Job Drive(const Request& request) {
  Terminal terminal;
  Job job = RunJob(request, terminal);
  if (!job.report.error) terminal.Print(RenderSummary(job.report, terminal.colour()));
  return job;
}

// Throws BadInput.
Request AsRequest(const std::string& name, const CheckOptions& check) {
  Request request = {.command = check.golden_dir.empty() ? Command::kRun : Command::kGoldenCheck,
                     .targets = {OwnExecutable().string() + "::" + name},
                     .golden_dir = check.golden_dir,
                     .ranks = check.ranks,
                     .device = check.device,
                     .worlds = check.worlds,
                     .properties = ParseProperties(check.properties),
                     .cases = check.cases,
                     .given_seed = check.seed};
  if (check.timeout) request.timeout_seconds = Seconds(*check.timeout).count();
  if (!check.out.empty()) request.out = check.out;
  if (request.cases.value_or(1) < 1 || request.timeout().count() <= 0) {
    throw BadInput("cases and timeout must be above 0");
  }
  return request;
}

CheckResult AsCheckResult(const Job& job) {
  const RunReport& report = job.report;
  const Tally& tally = report.cases;
  CheckResult result = {.exit_code = report.conclusion().exit,
                        .compared = tally.compared,
                        .split = tally.split,
                        .uneven = tally.uneven,
                        .empty_shard = tally.empty_shard,
                        .by_world = tally.by_world};
  Names problems = report.gaps;
  const std::vector<const ReportedCheck*> broken = report.BrokenChecks();
  if (report.error && broken.empty()) problems.push_back(*report.error);
  for (const ReportedCheck* check : broken) {
    problems.push_back(RenderBroken(job.results.at(check - report.checks.data())));
  }
  for (const PropertyResult& property : job.results) {
    if (!property.failures.empty() || !property.inconclusive.empty()) {
      problems.push_back(RenderProperty(property, report.environment, false));
    }
    for (const Failure& failure : property.failures) {
      result.findings.push_back({property.property, std::string(Name(failure.kind())),
                                 failure.finding().keys, failure.finding().ranks,
                                 MessageOf(failure), failure.smallest.world,
                                 DescribeCase(failure.smallest), failure.case_file,
                                 failure.repro_file, std::string(Name(failure.code()))});
    }
  }
  result.problems = Join(problems, "\n");
  return result;
}

}  // namespace

void ServeSubjects(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == kServeFlag) internal::RunForkServer();
  if (argc != 3 || std::string_view(argv[1]) != kReplayFlag) return;
  const Request request = {
      .command = Command::kReplay, .targets = {OwnExecutable().string()}, .case_file = argv[2]};
  CatchInterrupts();
  std::exit(Drive(request).report.conclusion().exit);
}

CheckResult CheckSubject(const std::string& name, const CheckOptions& options) {
  // Otherwise each process would start another.
  if (std::getenv(kServeVariable) != nullptr) {
    std::fputs("its main() must begin with shardcheck::ServeSubjects(argc, argv)\n", stderr);
    std::_Exit(kExitBadInput);
  }
  try {
    return AsCheckResult(Drive(AsRequest(name, options)));
  } catch (const BadInput& error) {
    Terminal().PrintError(error.what());
    return {.exit_code = kExitBadInput, .problems = error.what()};
  }
}

}  // namespace shardcheck
