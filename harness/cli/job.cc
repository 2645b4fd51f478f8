#include "harness/cli/job.h"

#include "harness/cli/commands.h"
#include "harness/report/json_report.h"

namespace shardcheck {
namespace {

// `additions` are the fields that the command adds to the JSON report.
void Dispatch(const Options& options, Terminal& terminal, RunResult& run, Json& additions) {
  const Command command = options.command;
  if (command == Command::kDoctor) {
    additions = Doctor(options, terminal, run);
  } else if (command == Command::kGoldenRecord) {
    additions = RecordGoldens(options, terminal, run);
  } else if (command == Command::kGoldenCheck) {
    CheckGoldens(options, terminal, run);
  } else if (command == Command::kReplay) {
    ReplayCase(options, terminal, run);
  } else if (command == Command::kCall) {
    CallOnRanks(options, terminal, run);
  } else if (command == Command::kHunt) {
    HuntPyTorch(options, terminal, run, additions);
  } else {
    SHARDCHECK_ASSERT(command == Command::kRun);
    RunSubjects(options, terminal, run);
  }
}

}  // namespace

JobResult RunJob(const Options& options, Terminal& terminal) {
  const Clock::time_point start = Clock::now();
  JobResult job;
  RunResult& run = job.run;
  run.compares = options.command != Command::kDoctor && options.command != Command::kGoldenRecord;
  Json additions = Json::object();
  try {
    Dispatch(options, terminal, run, additions);
  } catch (const BadImport& error) {
    run.error = error.what();
  } catch (const BadInput& error) {
    run.error = error.what();
    job.aborts = true;
  } catch (const Unavailable& error) {
    run.obstacles.emplace_back(error.what());
  } catch (const Interrupted& stop) {
    run.obstacles.emplace_back(stop.what());
    job.aborts = job.interrupted = true;
  }
  run.seconds = Since(start).count();
  if (!run.error.empty()) terminal.PrintError(run.error);
  job.report = JsonReport(run);
  job.report.update(additions);
  return job;
}

}  // namespace shardcheck
