#include "harness/run/reports.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "harness/core/base/text.h"
#include "harness/report/json_report.h"
#include "harness/report/render/view.h"

namespace shardcheck {
namespace {

constexpr std::array kReportLists = {"findings",  "known",   "expected", "unexpected_passes",
                                     "unchecked", "skipped", "checks"};

void AddCounts(const Json& part, Json& whole) {
  for (const auto& [name, count] : part.items()) {
    if (count.is_object()) {
      AddCounts(count, whole[name]);
    } else {
      whole[name] = whole.value(name, int64_t{0}) + count.get<int64_t>();
    }
  }
}

bool SameCheck(const Json& a, const Json& b) {
  return a.at("subject") == b.at("subject") && a.at("property") == b.at("property") &&
         a.value("check", "") == b.value("check", "") &&
         a.contains("goldens") == b.contains("goldens");
}

// What the checks like `check` did, in words.
std::set<std::string> CoverageOf(const Json& check, const Json& report) {
  std::set<std::string> coverage;
  for (const Json& other : report.at("checks")) {
    const Json& cases = other.at("cases");
    if (!SameCheck(check, other) || cases.at("compared") == 0) continue;
    coverage.insert(fmt::format("{} on {}", other.value("ranks", ""), other.value("device", "")));
    for (const auto& world : cases.at("by_world").items()) {
      coverage.insert("world size " + world.key());
    }
    if (cases.at("split") > 0) coverage.insert("split tensors");
  }
  return coverage;
}

bool Concerns(const ExpectedFailure& failure, const Json& entry) {
  return entry.at("subject") == failure.subject && entry.at("property") == failure.property &&
         (failure.check.empty() || entry.value("check", "") == failure.check);
}

}  // namespace

Json EmptyReport() {
  Json report = JsonReport({});
  for (const char* list : kReportLists) report[list] = Json::array();
  return report;
}

Json ReadReport(const fs::path& path) {
  const Json stored = ReadVersionedJson(path, "report", kReportFormat);
  return Decoding(path, "report", [&] {
    if (stored.contains("tensors") || stored.contains("changes")) {
      throw BadInput("it is not from run, replay or golden check");
    }
    // Without one of these, a run that failed would read as one that passed.
    for (const char* field : {"/checks", "/findings", "/unchecked", "/cases/compared"}) {
      if (stored.contains(Json::json_pointer(field))) continue;
      throw BadInput(fmt::format("it has no \"{}\" field", std::strrchr(field, '/') + 1));
    }
    Json report = EmptyReport();
    AddReport(stored, report);
    for (const Json& check : report.at("checks")) CoverageOf(check, report);
    ViewReport("", report);
    if (stored.contains("shard")) report["shard"] = stored["shard"].get<std::pair<int, int>>();
    return report;
  });
}

void AddReport(const Json& part, Json& whole) {
  for (const char* list : kReportLists) {
    for (const Json& entry : part.value(list, Json::array())) whole[list].push_back(entry);
  }
  AddCounts(part.at("cases"), whole["cases"]);
  whole["seconds"] = whole["seconds"].get<double>() + part.at("seconds").get<double>();
  if (whole["environment"].empty()) {
    whole["environment"] = part.at("environment");
    whole["seed"] = part.at("seed");
  }
  if (part.contains("error") && !whole.contains("error")) {
    whole["error"] = part["error"].get<std::string>();
  }
}

void ShardTally::Add(const fs::path& path, const Json& shard) {
  const auto [index, of] = shard.get<std::pair<int, int>>();
  if (index < 1 || index > of || of > kShardsMax || (count_ != 0 && of != count_)) {
    throw BadInput(fmt::format("{} is shard {}/{}, which does not belong with the others",
                               path.string(), index, of));
  }
  if (!seen_.insert(index).second) {
    throw BadInput(fmt::format("{} is shard {}/{} again", path.string(), index, of));
  }
  count_ = of;
}

std::vector<std::string> ShardTally::Gaps() const {
  std::vector<std::string> gaps;
  for (int index = 1; index <= count_; ++index) {
    if (seen_.contains(index)) continue;
    gaps.push_back(fmt::format("the report of shard {}/{} is missing", index, count_));
  }
  return gaps;
}

Json MergeShards(const std::vector<fs::path>& paths) {
  Json merged = EmptyReport();
  ShardTally tally;
  for (const fs::path& path : paths) {
    const Json part = ReadReport(path);
    AddReport(part, merged);
    if (part.contains("shard")) tally.Add(path, part["shard"]);
  }
  for (const std::string& gap : tally.Gaps()) merged["unchecked"].push_back(gap);
  return merged;
}

bool HasCheckFor(const ExpectedFailure& failure, const Json& report) {
  const Json& checks = report.at("checks");
  return std::any_of(checks.begin(), checks.end(),
                     [&](const Json& check) { return Concerns(failure, check); });
}

void ApplyExpectedFailure(const ExpectedFailure& failure, Json& report) {
  const auto concerns = [&](const Json& entry) { return Concerns(failure, entry); };
  const auto describes = [&](const Json& finding) {
    return concerns(finding) && (failure.kind.empty() || finding.at("kind") == failure.kind);
  };
  Json others = Json::array();
  for (Json& finding : report["findings"]) {
    if (describes(finding)) finding["reason"] = failure.reason;
    (describes(finding) ? report["expected"] : others).push_back(finding);
  }
  report["findings"] = others;

  bool passed = HasCheckFor(failure, report);
  for (const Json& check : report["checks"]) {
    if (!concerns(check)) continue;
    passed &= check.at("cases").at("compared") > 0 && check.at("inconclusive").empty() &&
              check.at("broken").empty();
  }
  for (const char* list : {"findings", "expected"}) {
    passed &= std::none_of(report[list].begin(), report[list].end(), concerns);
  }
  if (passed && report["unchecked"].empty()) {
    report["unexpected_passes"].push_back(
        {{"subject", failure.subject},
         {"property", failure.property},
         {"message", fmt::format("{} passes, but {} expects it to fail ({}); remove that entry",
                                 failure.subject, failure.place, failure.reason)}});
  }
}

void NoteBrokenSubjects(Json& report) {
  const Json& findings = report["findings"];
  for (const Json& check : report["checks"]) {
    const auto is_its = [&](const Json& finding) {
      return finding.at("subject") == check.at("subject");
    };
    if (check.at("broken").empty() || report.contains("error") ||
        std::any_of(findings.begin(), findings.end(), is_its)) {
      continue;
    }
    const std::string error = fmt::format("{}: {}", check["subject"].get<std::string>(),
                                          check["broken"].front().at("message").get<std::string>());
    report["error"] = error;
    return;
  }
}

void RequireCoverage(const Json& baseline, Json& report) {
  const Json& checks = report["checks"];
  Names gaps;
  for (const Json& check : baseline.at("checks")) {
    const auto is_same = [&](const Json& other) { return SameCheck(check, other); };
    if (report.contains("shard") && std::none_of(checks.begin(), checks.end(), is_same)) continue;
    const std::set<std::string> now = CoverageOf(check, report);
    Names lost;
    for (const std::string& what : CoverageOf(check, baseline)) {
      if (!now.contains(what)) lost.push_back(what);
    }
    const std::string gap = fmt::format(
        "{} of {} has lost, since the baseline: {}", check.at("property").get<std::string>(),
        check.at("subject").get<std::string>(), now.empty() ? "every case" : Join(lost, ", "));
    if (!lost.empty() && !Contains(gaps, gap)) gaps.push_back(gap);
  }
  for (const std::string& gap : gaps) report["unchecked"].push_back(gap);
}

ExitCode SettleVerdict(Json& report) {
  const bool has_error = report.contains("error");
  const Json& compared = report.contains("cases") ? report["cases"]["compared"] : report["bytes"];
  if (!has_error && report["unchecked"].empty() && report["findings"].empty() && compared == 0) {
    report["unchecked"].push_back("nothing was compared");
  }
  const bool fails =
      !report["findings"].empty() || !report.value("unexpected_passes", Json()).empty();
  const bool complete = !has_error && report["unchecked"].empty();
  report["verdict"] = fails ? "disagree" : complete ? "agree" : "unchecked";
  if (has_error) return kExitBadInput;
  return fails ? kExitFinding : complete ? kExitAgree : kExitUnchecked;
}

}  // namespace shardcheck
