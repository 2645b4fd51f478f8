#include "harness/report/results.h"
#include "harness/run/commands.h"

namespace shardcheck {

Job RunJob(const Request& request, Terminal& terminal) {
  static const std::map<Command, void (*)(const Request&, Terminal&, Job&)> commands = {
      {Command::kRun, RunSubjects},          {Command::kHunt, HuntPyTorch},
      {Command::kReplay, ReplayCase},        {Command::kGoldenRecord, RecordGoldens},
      {Command::kGoldenCheck, CheckGoldens}, {Command::kDoctor, Doctor},
      {Command::kCall, CallOnRanks},         {Command::kMap, PrintMaps},
      {Command::kResume, ResumeScript}};
  const Clock::time_point start = Clock::now();
  Job job;
  RunReport& report = job.report;
  try {
    commands.at(request.command)(request, terminal, job);
  } catch (const BadImport& error) {
    report.error = error.what();
  } catch (const BadInput& error) {
    report.error = error.what();
    job.aborts = true;
  } catch (const Unavailable& error) {
    report.gaps.emplace_back(error.what());
  } catch (const Interrupted& stop) {
    report.gaps.emplace_back(stop.what());
    job.aborts = job.interrupted = true;
  }
  report.seconds = Since(start).count();
  if (report.error) terminal.PrintError(*report.error);
  AddResults(job.results, report);
  report.gaps.insert(report.gaps.end(), job.unmet.begin(), job.unmet.end());
  if (request.command == Command::kDoctor || request.command == Command::kGoldenRecord) {
    report.ruling = {"unchecked", report.conclusion().exit};
  } else if (!job.left_all_to_others()) {
    report.RequireSome(report.cases.compared);
  }
  report.RefuseBrokenSubjects();
  return job;
}

}  // namespace shardcheck
