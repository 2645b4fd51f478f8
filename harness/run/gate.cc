#include <algorithm>

#include "harness/report/render/render.h"
#include "harness/report/report_json.h"
#include "harness/report/shards.h"
#include "harness/run/commands.h"
#include "harness/run/interpreter.h"
#include "harness/run/named_target.h"
#include "harness/run/suite.h"

namespace shardcheck {
namespace {

bool HasGoldens(const Request& request) {
  return std::ranges::any_of(PropertiesOf(request),
                             [](const Property* one) { return !one->result.empty(); });
}

// The suites among the targets, with the other targets as one more check.
Suite GatherSuite(const Request& request) {
  Suite gathered;
  SuiteCheck loose;
  for (const std::string& target : request.targets) {
    if (!IsSuite(target)) {
      loose.request.targets.push_back(target);
      continue;
    }
    const Suite suite = ReadSuite(target);
    for (const SuiteCheck& check : suite.checks) gathered.checks.push_back(check);
    for (const SuiteFailure& failure : suite.expected_failures) {
      gathered.expected_failures.push_back(failure);
    }
  }
  if (!loose.request.targets.empty()) gathered.checks.push_back(loose);
  return gathered;
}

class Gate {
 public:
  Gate(const Request& request, Terminal& terminal, RunReport& report)
      : request_(request), terminal_(terminal), report_(report), suite_(GatherSuite(request)) {}

  void Run() {
    for (size_t i = 0; i < suite_.checks.size() && !ended_; ++i) {
      const SuiteCheck& check = suite_.checks[i];
      Request request = RequestFor(check, request_, suite_.checks.size());
      request.first_turn = static_cast<int>(i);
      for (const SuiteFailure& failure : suite_.expected_failures) {
        if (failure.check.empty() || failure.check == check.name)
          request.expected.push_back(failure);
      }
      if (!check.title.empty()) terminal_.Print("\ncheck " + OneLine(check.title) + "\n");
      if (Admits(check, request)) RunCheck(check, request);
    }
    const bool saw_all = request_.properties.empty() && !ended_ && !skipped_ &&
                         report_.gaps.empty() && !report_.error;
    for (const SuiteFailure& failure : suite_.expected_failures) {
      if (!saw_all || placed_.contains(&failure)) continue;
      report_.gaps.push_back(fmt::format("{} expects a failure in {} of {}, which no check ran",
                                         failure.place, failure.property, failure.subject));
    }
  }

 private:
  Answer Holds(const std::vector<Condition>& when, const Request& request) {
    Names files;
    for (const std::string& target : request.targets) files.push_back(SplitTarget(target).source);
    PythonInterpreter interpreter(ChoosePython(request.python), files);
    try {
      return Evaluate(when, interpreter);
    } catch (const Unavailable& error) {
      return {std::nullopt, error.what()};
    } catch (const BadInput& error) {
      terminal_.PrintError(error.what());
      report_.error = error.what();
      return {std::nullopt, "its conditions could not be tried"};
    }
  }

  bool Admits(const SuiteCheck& check, const Request& request) {
    const Answer answer = Holds(check.when, request);
    if (answer.holds == true) return true;
    const std::string text = fmt::format("the check '{}': {}", check.title, answer.reason);
    (answer.holds ? report_.skipped : report_.gaps).push_back(text);
    terminal_.Print(RenderLines({{"not run", answer.reason}}));
    skipped_ = true;
    return false;
  }

  void RunCheck(const SuiteCheck& check, Request request) {
    RunReport part;
    AddJob(check, request, part);
    if (!check.goldens.empty() && !ended_ && !part.error && HasGoldens(request)) {
      request.command = Command::kGoldenCheck;
      request.golden_dir = check.goldens;
      request.cases.reset();
      AddJob(check, request, part);
    }
    try {
      for (const SuiteFailure& failure : suite_.expected_failures) Expect(failure, request, part);
    } catch (const Interrupted& stop) {
      part.gaps.emplace_back(stop.what());
      ended_ = true;
    }
    part.RefuseBrokenSubjects();
    report_.Add(std::move(part));
  }

  void AddJob(const SuiteCheck& check, const Request& request, RunReport& part) {
    Job job = RunJob(request, terminal_);
    ended_ |= job.interrupted;
    for (const SuiteFailure& failure : suite_.expected_failures) {
      if (job.left_to_other_shards.contains({failure.subject, failure.property}))
        placed_.insert(&failure);
    }
    job.report.NameChecks(check.name, request.golden_dir);
    part.Add(std::move(job.report));
  }

  void Expect(const SuiteFailure& failure, const Request& request, RunReport& part) {
    if (!part.HasCheckFor(failure)) return;
    placed_.insert(&failure);
    const Answer answer = Holds(failure.when, request);
    if (answer.holds == true) part.Expect(failure);
    if (!answer.holds) part.gaps.push_back(failure.place + ": " + answer.reason);
  }

  const Request& request_;
  Terminal& terminal_;
  RunReport& report_;
  Suite suite_;
  std::set<const SuiteFailure*> placed_;
  bool skipped_ = false;
  bool ended_ = false;
};

RunReport CollectReport(const Request& request, Terminal& terminal) {
  if (request.command == Command::kMerge) {
    return MergeShards({request.targets.begin(), request.targets.end()});
  }
  RunReport report;
  report.gated = true;
  if (request.share().count > 1) report.shard = request.shard;
  try {
    Gate(request, terminal, report).Run();
  } catch (const Interrupted& stop) {
    report.gaps.emplace_back(stop.what());
  }
  return report;
}

}  // namespace

bool NeedsGate(const Request& request) {
  return request.command == Command::kMerge ||
         (request.command == Command::kRun &&
          (request.share().count > 1 || !request.baseline.empty() ||
           std::any_of(request.targets.begin(), request.targets.end(), IsSuite)));
}

RunReport RunGate(const Request& request, Terminal& terminal) {
  if (request.cluster)
    throw BadInput("--cluster takes Python files, without a suite, --shard or --baseline");
  std::optional<RunReport> baseline;
  if (!request.baseline.empty()) baseline = ReadReport(request.baseline);
  if (baseline && baseline->cases.compared == 0) {
    throw BadInput(request.baseline + " compared no case, so it is no baseline");
  }
  RunReport report = CollectReport(request, terminal);
  if (baseline && report.tensors) throw BadInput("--baseline is for the reports of run, not diff");
  if (baseline) report.RequireCoverage(*baseline);
  if (!report.tensors) report.RequireSome(report.cases.compared);
  if (request.command == Command::kMerge || report.HasMoreThanAnError()) {
    terminal.Print(RenderGateSummary(report, terminal.colour()));
  }
  return report;
}

}  // namespace shardcheck
