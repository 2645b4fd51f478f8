// Results for the tests of exit codes and renderers.
#pragma once

#include "harness/report/results.h"
#include "tests/unit/samples.h"

namespace shardcheck {

inline PropertyResult PassingResult(const std::string& subject = "tile") {
  return {.subject = subject, .property = "load", .tally = {.compared = 5, .split = 3}};
}

inline PropertyResult FailingResult() {
  Failure failure = {.drawn = SampleCase(),
                     .smallest = SampleCase(),
                     .case_file = "out/case.json",
                     .repro_file = "out/repro.py",
                     .replay_command = "shardcheck replay out/case.json"};
  failure.drawn.world = 4;
  failure.attempt.verdict =
      Verdict::Of({.keys = {"w"}, .ranks = {1}, .details = {BadShards{"w", "holds zeros"}}});
  PropertyResult result = PassingResult();
  result.failures = {failure};
  return result;
}

// As a command that compares would end.
inline RunReport ReportOfResults(const std::vector<PropertyResult>& results,
                                 RunReport report = {}) {
  AddResults(results, report);
  report.RequireSome(report.cases.compared);
  report.RefuseBrokenSubjects();
  return report;
}

}  // namespace shardcheck
