#include "shardcheck/check.h"

#include <c10/util/StringUtil.h>

#include <cstdio>
#include <cstdlib>

#include "harness/cli/commands.h"
#include "harness/core/base/interrupt.h"
#include "harness/core/base/process.h"
#include "harness/core/base/text.h"
#include "harness/libtorch/subject/server.h"
#include "harness/protocol/program.h"

namespace shardcheck {
namespace {

// Runs one of the driver's commands in this process, and prints what the command line would.
RunResult Drive(void (*command)(const Options&, Terminal&, RunResult&), const Options& options) {
  Terminal terminal;
  RunResult run;
  const Clock::time_point start = Clock::now();
  try {
    command(options, terminal, run);
  } catch (const BadInput& error) {
    run.error = error.what();
    terminal.PrintError(run.error);
  } catch (const Unavailable& error) {
    run.obstacles.emplace_back(error.what());
  } catch (const Interrupted& stop) {
    run.obstacles.emplace_back(stop.what());
  }
  run.seconds = Since(start).count();
  if (run.Exit() != kExitBadInput) terminal.Print(RenderSummary(run, terminal.colour()));
  return run;
}

Options AsCommandLine(const std::string& name, const CheckOptions& check) {
  Options options;
  options.command = check.golden_dir.empty() ? Command::kRun : Command::kGoldenCheck;
  options.targets = {OwnExecutable().string() + "::" + name};
  options.golden_dir = check.golden_dir;
  options.ranks = check.ranks;
  options.device = check.device;
  options.worlds = c10::Join(",", check.worlds);
  options.properties = check.properties;
  options.cases = check.cases;
  options.seed = check.seed.value_or(options.seed);
  if (check.timeout) options.timeout_seconds = Seconds(*check.timeout).count();
  if (!check.out.empty()) options.out = check.out;
  return options;
}

CheckResult AsCheckResult(const RunResult& run) {
  const Tally tally = run.Total();
  CheckResult result = {.exit_code = run.Exit(),
                        .compared = tally.compared,
                        .split = tally.split,
                        .uneven = tally.uneven,
                        .empty_shard = tally.empty_shard,
                        .by_world = tally.by_world};
  Names problems = run.Gaps();
  if (!run.error.empty()) problems.push_back(run.error);
  for (const PropertyResult* broken : run.BrokenSubjects()) {
    problems.push_back(RenderBroken(*broken));
  }
  for (const PropertyResult& property : run.properties) {
    if (!property.failures.empty() || !property.inconclusive.empty()) {
      problems.push_back(RenderProperty(property, run.environment, false));
    }
    for (const Failure& failure : property.failures) {
      result.findings.push_back(
          {property.property, std::string(Name(failure.kind())), failure.finding().keys,
           failure.finding().ranks, MessageOf(failure), failure.smallest.world,
           DescribeCase(failure.smallest), failure.case_file, failure.repro_file});
    }
  }
  result.problems = Join(problems, "\n");
  return result;
}

}  // namespace

void ServeSubjects(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == kServeFlag) internal::RunForkServer();
  if (argc != 3 || std::string_view(argv[1]) != kReplayFlag) return;
  Options options;
  options.command = Command::kReplay;
  options.case_file = argv[2];
  options.targets = {OwnExecutable().string()};
  CatchInterrupts();
  std::exit(Drive(ReplayCase, options).Exit());
}

CheckResult CheckSubject(const std::string& name, const CheckOptions& options) {
  // Otherwise each process would start another.
  if (std::getenv(kServeVariable) != nullptr) {
    std::fputs("its main() must begin with shardcheck::ServeSubjects(argc, argv)\n", stderr);
    std::_Exit(kExitBadInput);
  }
  const Options line = AsCommandLine(name, options);
  if (line.cases.value_or(1) < 1 || line.timeout_seconds <= 0) {
    return {.exit_code = kExitBadInput, .problems = "cases and timeout must be above 0"};
  }
  return AsCheckResult(Drive(line.command == Command::kRun ? RunSubjects : CheckGoldens, line));
}

}  // namespace shardcheck
