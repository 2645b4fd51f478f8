#include "harness/report/run_report.h"

#include <algorithm>
#include <set>

#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

using Status = ReportedFinding::Status;

template <typename List>
void MoveInto(List& whole, List& part) {
  std::move(part.begin(), part.end(), std::back_inserter(whole));
}

void OrderByStatus(std::deque<ReportedFinding>& findings) {
  std::stable_sort(findings.begin(), findings.end(),
                   [](const auto& a, const auto& b) { return a.status < b.status; });
}

// Paths differ between machines, so a baseline is not held to them.
bool SameCheck(const CheckName& a, const CheckName& b) {
  return a.subject == b.subject && a.property == b.property && a.check == b.check &&
         a.goldens.empty() == b.goldens.empty();
}

// What the checks of this name did, in words.
std::set<std::string> CoverageOf(const CheckName& name, const RunReport& report) {
  std::set<std::string> coverage;
  for (const ReportedCheck& check : report.checks) {
    if (!SameCheck(name, check.name) || check.cases.compared == 0) continue;
    coverage.insert(check.backend);
    for (const auto& [world, count] : check.cases.by_world) {
      coverage.insert(fmt::format("world size {}", world));
    }
    if (check.cases.split > 0) coverage.insert("split tensors");
  }
  return coverage;
}

bool Concerns(const ExpectedFailure& failure, const CheckName& name) {
  return name.subject == failure.subject && name.property == failure.property &&
         (failure.check.empty() || name.check == failure.check);
}

bool Describes(const ExpectedFailure& failure, const ReportedFinding& finding) {
  return finding.status == Status::kFound && Concerns(failure, finding.name) &&
         failure.Covers(finding.kind, finding.code, finding.keys, finding.params);
}

bool PassesAfterAll(const ExpectedFailure& failure, const RunReport& report) {
  const auto is_unfinished = [&](const ReportedCheck& check) {
    return Concerns(failure, check.name) &&
           (check.cases.compared == 0 || check.inconclusive || check.broken);
  };
  const auto shows = [&](const ReportedFinding& finding) {
    return Concerns(failure, finding.name) &&
           (finding.status == Status::kFound || finding.status == Status::kExpected);
  };
  return report.HasCheckFor(failure) && report.gaps.empty() &&
         std::ranges::none_of(report.checks, is_unfinished) &&
         std::ranges::none_of(report.findings, shows);
}

}  // namespace

Conclusion Conclusion::Of(bool bad_input, bool has_finding, bool has_gap) {
  if (has_finding) return {"disagree", bad_input ? kExitBadInput : kExitFinding};
  if (bad_input) return {"unchecked", kExitBadInput};
  return has_gap ? Conclusion{"unchecked", kExitUnchecked} : Conclusion{"agree", kExitAgree};
}

Conclusion RunReport::conclusion() const {
  const bool fails = std::ranges::any_of(findings, &ReportedFinding::fails);
  return ruling.value_or(Conclusion::Of(error.has_value(), fails, !gaps.empty()));
}

int64_t RunReport::Count(Status status) const {
  return std::ranges::count(findings, status, &ReportedFinding::status);
}

std::vector<const ReportedCheck*> RunReport::BrokenChecks() const {
  std::vector<const ReportedCheck*> broken;
  for (const ReportedCheck& check : checks) {
    const auto excuses = [&](const ReportedFinding& finding) {
      return finding.status == Status::kFound && finding.name.subject == check.name.subject &&
             finding.name.file == check.name.file;
    };
    if (check.broken && std::ranges::none_of(findings, excuses)) broken.push_back(&check);
  }
  return broken;
}

bool RunReport::HasCheckFor(const ExpectedFailure& failure) const {
  return std::ranges::any_of(checks, [&](const auto& one) { return Concerns(failure, one.name); });
}

void RunReport::Add(RunReport part) {
  MoveInto(checks, part.checks);
  MoveInto(findings, part.findings);
  OrderByStatus(findings);
  MoveInto(gaps, part.gaps);
  MoveInto(skipped, part.skipped);
  cases.Add(part.cases);
  seconds += part.seconds;
  if (environment.empty()) {
    environment = part.environment;
    seed = part.seed;
  }
  if (!error) error = part.error;
}

void RunReport::NameChecks(const std::string& check, const std::string& goldens) {
  const auto name = [&](auto& entry) {
    if (!check.empty()) entry.stored["check"] = entry.name.check = check;
    if (!goldens.empty()) entry.stored["goldens"] = entry.name.goldens = goldens;
  };
  std::ranges::for_each(checks, name);
  std::ranges::for_each(findings, name);
}

void RunReport::Expect(const ExpectedFailure& failure) {
  const auto is_other = [&](const ReportedFinding& one) { return !Describes(failure, one); };
  for (auto finding = std::stable_partition(findings.begin(), findings.end(), is_other);
       finding != findings.end(); ++finding) {
    finding->status = Status::kExpected;
    finding->stored["reason"] = failure.reason;
  }
  if (PassesAfterAll(failure, *this)) {
    const std::string message =
        fmt::format("{} passes, but {} expects it to fail ({}); remove that entry", failure.subject,
                    failure.place, failure.reason);
    findings.push_back(
        {.status = Status::kUnexpectedPass,
         .name = {.subject = failure.subject, .property = failure.property},
         .message = message,
         .stored = {
             {"subject", failure.subject}, {"property", failure.property}, {"message", message}}});
  }
  OrderByStatus(findings);
}

void RunReport::RefuseBrokenSubjects() {
  for (const ReportedCheck* check : BrokenChecks()) {
    if (!error) error = check->name.subject + ": " + check->broken.value_or("");
  }
}

void RunReport::RequireCoverage(const RunReport& baseline) {
  for (const ReportedCheck& check : baseline.checks) {
    const auto is_same = [&](const auto& other) { return SameCheck(check.name, other.name); };
    if (shard && std::ranges::none_of(checks, is_same)) continue;
    const std::set<std::string> now = CoverageOf(check.name, *this);
    Names lost;
    for (const std::string& what : CoverageOf(check.name, baseline)) {
      if (!now.contains(what)) lost.push_back(what);
    }
    const std::string gap =
        fmt::format("{} of {} has lost, since the baseline: {}", check.name.property,
                    check.name.subject, now.empty() ? "every case" : Join(lost, ", "));
    if (!lost.empty() && !Contains(gaps, gap)) gaps.push_back(gap);
  }
}

void RunReport::RequireSome(int64_t compared) {
  if (compared == 0 && conclusion().exit == kExitAgree) gaps.emplace_back("nothing was compared");
}

}  // namespace shardcheck
