#include <algorithm>
#include <map>

#include "harness/cli/choices.h"
#include "harness/cli/commands.h"
#include "harness/cli/job.h"
#include "harness/core/base/text.h"
#include "harness/report/render/view.h"
#include "harness/run/diff_shards.h"
#include "harness/run/interpreter.h"
#include "harness/run/named_target.h"
#include "harness/run/reports.h"

namespace shardcheck {
namespace {

bool IsSuite(const std::string& target) { return target.ends_with(".toml"); }

bool HasGoldens(const std::string& properties) {
  const std::vector<const Property*> chosen = ParseProperties(properties);
  return std::any_of(chosen.begin(), chosen.end(),
                     [](const Property* one) { return !one->result.empty(); });
}

// The suites among the targets, with the other targets as one more check.
Suite GatherSuite(const Options& options) {
  Suite gathered;
  SuiteCheck loose;
  for (const std::string& target : options.targets) {
    if (!IsSuite(target)) {
      loose.subjects.push_back(target);
      continue;
    }
    const Suite suite = ReadSuite(target);
    for (const SuiteCheck& check : suite.checks) gathered.checks.push_back(check);
    for (const ExpectedFailure& failure : suite.expected_failures) {
      gathered.expected_failures.push_back(failure);
    }
  }
  if (!loose.subjects.empty()) gathered.checks.push_back(loose);
  return gathered;
}

// The command line outranks the suite, but for requirements and tolerances, which add up.
Options OptionsFor(const SuiteCheck& check, Options options, size_t checks) {
  options.targets = check.subjects;
  options.targets_folder = check.folder;
  for (const auto& [option, setting] : {std::pair{&options.python, &check.python},
                                        {&options.ranks, &check.ranks},
                                        {&options.device, &check.device},
                                        {&options.worlds, &check.worlds},
                                        {&options.properties, &check.properties},
                                        {&options.known, &check.known}}) {
    if (option->empty()) *option = *setting;
  }
  if (!check.requirements.empty()) {
    options.requirements += (options.requirements.empty() ? "" : ",") + check.requirements;
  }
  options.tolerances.insert(options.tolerances.end(), check.tolerances.begin(),
                            check.tolerances.end());
  if (options.time_seconds) {
    *options.time_seconds /= static_cast<double>(checks);
  } else if (!options.cases) {
    options.time_seconds = check.time_seconds;
    options.cases = check.cases;
  }
  if (!options.given.contains("--seed")) options.seed = check.seed.value_or(options.seed);
  if (!options.given.contains("--timeout")) {
    options.timeout_seconds = check.timeout_seconds.value_or(options.timeout_seconds);
  }
  options.replays_saved = !check.place.empty();
  options.saved_folder = check.saved;
  return options;
}

class Gate {
 public:
  Gate(const Options& options, Terminal& terminal, Json& report)
      : options_(options), terminal_(terminal), report_(report), suite_(GatherSuite(options)) {}

  void Run() {
    for (size_t i = 0; i < suite_.checks.size() && !ended_; ++i) {
      const SuiteCheck& check = suite_.checks[i];
      Options options = OptionsFor(check, options_, suite_.checks.size());
      options.shard.offset = static_cast<int>(i);
      if (!check.title.empty()) terminal_.Print("\ncheck " + OneLine(check.title) + "\n");
      if (Admits(check, options)) RunCheck(check, options);
    }
    const bool saw_all = options_.properties.empty() && !ended_ && !skipped_ &&
                         report_["unchecked"].empty() && !report_.contains("error");
    for (const ExpectedFailure& failure : suite_.expected_failures) {
      if (!saw_all || placed_.contains(&failure)) continue;
      report_["unchecked"].push_back(
          fmt::format("{} expects a failure in {} of {}, which no check ran", failure.place,
                      failure.property, failure.subject));
    }
  }

 private:
  Answer Holds(const std::vector<Condition>& when, const Options& options) {
    Names files;
    for (const std::string& target : options.targets) files.push_back(SplitTarget(target).source);
    PythonInterpreter interpreter(ChoosePython(options.python), files);
    try {
      return Evaluate(when, interpreter);
    } catch (const Unavailable& error) {
      return {std::nullopt, error.what()};
    } catch (const BadInput& error) {
      terminal_.PrintError(error.what());
      report_["error"] = error.what();
      return {std::nullopt, "its conditions could not be tried"};
    }
  }

  bool Admits(const SuiteCheck& check, const Options& options) {
    const Answer answer = Holds(check.when, options);
    if (answer.holds == true) return true;
    const std::string text = fmt::format("the check '{}': {}", check.title, answer.reason);
    report_[answer.holds ? "skipped" : "unchecked"].push_back(text);
    terminal_.Print(RenderLines({{"not run", answer.reason}}));
    skipped_ = true;
    return false;
  }

  void RunCheck(const SuiteCheck& check, Options options) {
    Json part = EmptyReport();
    AddJob(check, options, part);
    if (!check.goldens.empty() && !ended_ && !part.contains("error") &&
        HasGoldens(options.properties)) {
      options.command = Command::kGoldenCheck;
      options.golden_dir = check.goldens;
      options.cases.reset();
      AddJob(check, options, part);
    }
    try {
      for (const ExpectedFailure& failure : suite_.expected_failures)
        Expect(failure, options, part);
    } catch (const Interrupted& stop) {
      part["unchecked"].push_back(stop.what());
      ended_ = true;
    }
    NoteBrokenSubjects(part);
    AddReport(part, report_);
  }

  void AddJob(const SuiteCheck& check, const Options& options, Json& part) {
    JobResult job = RunJob(options, terminal_);
    ended_ |= job.interrupted;
    const RunResult& run = job.run;
    for (const ExpectedFailure& failure : suite_.expected_failures) {
      if (run.left_to_other_shards.contains({failure.subject, failure.property}))
        placed_.insert(&failure);
    }
    if (run.properties.empty() && !run.left_to_other_shards.empty() && run.obstacles.empty()) {
      job.report["unchecked"].clear();
    }
    for (const char* list : {"checks", "findings", "known"}) {
      for (Json& entry : job.report[list]) {
        if (!check.name.empty()) entry["check"] = check.name;
        if (!options.golden_dir.empty()) entry["goldens"] = options.golden_dir;
      }
    }
    AddReport(job.report, part);
  }

  void Expect(const ExpectedFailure& failure, const Options& options, Json& part) {
    if (!HasCheckFor(failure, part)) return;
    placed_.insert(&failure);
    const Answer answer = Holds(failure.when, options);
    if (answer.holds == true) ApplyExpectedFailure(failure, part);
    if (!answer.holds) part["unchecked"].push_back(failure.place + ": " + answer.reason);
  }

  const Options& options_;
  Terminal& terminal_;
  Json& report_;
  Suite suite_;
  std::set<const ExpectedFailure*> placed_;
  bool skipped_ = false;
  bool ended_ = false;
};

std::string RenderGateSummary(const Json& report, bool colour) {
  const ReportView view = ViewReport("", report);
  std::vector<Line> lines;
  const auto cut_short = [&](size_t start, const char* label) {
    constexpr size_t kShownMax = 50;
    if (lines.size() <= start + kShownMax) return;
    const size_t more = lines.size() - start - kShownMax;
    lines.resize(start + kShownMax);
    lines.push_back({label, fmt::format("and {} more; the JSON report has them", more)});
  };
  for (const FindingView& finding : view.findings) {
    if (finding.status == FindingView::Status::kKnown) continue;
    if (finding.status == FindingView::Status::kExpected) {
      lines.push_back({"expected", finding.title});
    } else {
      lines.push_back({"fails", finding.title + "\n" + Split(finding.message, '\n').front()});
    }
  }
  cut_short(0, "fails");
  for (const std::string& gap : view.gaps) lines.push_back({"not checked", gap});
  const size_t left_out = lines.size();
  for (const std::string& reason : view.skipped) lines.push_back({"left out", reason});
  cut_short(left_out, "left out");
  return fmt::format("\n{}: {}\n{}", TintedVerdict(view.verdict, colour), view.counts,
                     RenderLines(lines));
}

Json CollectReport(const Options& options, Terminal& terminal) {
  Json report = EmptyReport();
  if (options.command == Command::kMerge) {
    const std::vector<fs::path> paths(options.targets.begin(), options.targets.end());
    if (!IsCheckpointReport(paths.front())) return MergeShards(paths);
    if (!options.baseline.empty()) throw BadInput("--baseline is for the reports of run, not diff");
    return MergeDiffShards(paths);
  }
  if (options.shard.count > 1) report["shard"] = {options.shard.index, options.shard.count};
  try {
    Gate(options, terminal, report).Run();
  } catch (const Interrupted& stop) {
    report["unchecked"].push_back(stop.what());
  }
  return report;
}

}  // namespace

bool NeedsGate(const Options& options) {
  return options.command == Command::kMerge ||
         (options.command == Command::kRun &&
          (options.shard.count > 1 || !options.baseline.empty() ||
           std::any_of(options.targets.begin(), options.targets.end(), IsSuite)));
}

Conclusion RunGate(const Options& options, Terminal& terminal) {
  if (options.cluster)
    throw BadInput("--cluster takes Python files, without a suite, --shard or --baseline");
  const Json baseline = options.baseline.empty() ? Json() : ReadReport(options.baseline);
  if (!baseline.is_null() && baseline["cases"]["compared"] == 0) {
    throw BadInput(options.baseline + " compared no case, so it is no baseline");
  }
  Json report = CollectReport(options, terminal);
  if (!baseline.is_null()) RequireCoverage(baseline, report);
  const ExitCode code = SettleVerdict(report);
  if (options.command == Command::kMerge || code != kExitBadInput ||
      report["cases"]["compared"] > 0) {
    terminal.Print(RenderGateSummary(report, terminal.colour()));
  }
  return {std::move(report), code};
}

}  // namespace shardcheck
