#include "harness/report/render/view.h"

#include <algorithm>

#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

using Status = FindingView::Status;

std::string Clean(const Json& value) {
  return Printable(value.is_string() ? ValidUtf8(value.get<std::string>()) : Dump(value));
}

std::string TextAt(const Json& entry, const char* field) {
  return entry.contains(field) ? Clean(entry[field]) : "";
}

const Json& ListAt(const Json& entry, const char* field) {
  static const Json empty = Json::array();
  // The report of `diff` has a field "expected" too, for its first checkpoint.
  return entry.contains(field) && !entry[field].is_object() ? entry[field] : empty;
}

std::vector<std::string> TextsAt(const Json& entry, const char* field) {
  std::vector<std::string> texts;
  for (const Json& item : ListAt(entry, field)) texts.push_back(Clean(item));
  return texts;
}

HeatMap ViewHeat(const Json& heat) {
  HeatMap map{TextAt(heat, "key"), heat.at("shape"),  heat.at("rows"),
              heat.at("columns"),  heat.at("errors"), heat.at("ranks")};
  const int64_t cells = int64_t{map.rows} * map.columns;
  if (map.rows < 1 || cells < 1 || std::ssize(map.errors) != cells ||
      std::ssize(map.ranks) != cells) {
    throw BadInput("a heat map does not fill its grid");
  }
  return map;
}

CheckView ViewCheck(const Json& entry) {
  const Json& cases = entry.at("cases");
  CheckView check{TextAt(entry, "subject"), TextAt(entry, "property"),
                  TextAt(entry, "ranks") + " on " + TextAt(entry, "device"), cases.at("compared"),
                  cases.at("split")};
  for (const auto& [world, count] : cases.at("by_world").items()) {
    check.by_world[Json::parse(world)] = count;
  }
  check.seconds = entry.at("seconds");
  for (const char* list : {"broken", "inconclusive"}) {
    if (!entry.at(list).empty()) check.problems.push_back(TextAt(entry[list].front(), "message"));
  }
  for (const auto& [reason, count] : entry.at("not_run").items()) {
    check.remarks.push_back(Counted(count, "draw") + " not run: " + Clean(reason));
  }
  for (const std::string& note : TextsAt(entry, "notes")) check.remarks.push_back(note);
  return check;
}

std::string OutcomeOf(const CheckView& check, const std::vector<FindingView>& findings) {
  const auto any = [&](Status status) {
    return std::any_of(check.findings.begin(), check.findings.end(),
                       [&](size_t i) { return findings[i].status == status; });
  };
  if (any(Status::kFails)) return "failed";
  if (!check.problems.empty()) return "inconclusive";
  if (any(Status::kExpected)) return "expected failure";
  if (check.compared == 0) return "not run";
  return any(Status::kKnown) ? "known bug" : "passed";
}

void ViewChecks(const Json& report, ReportView& view) {
  const Json& checks = ListAt(report, "checks");
  for (const Json& check : checks) view.checks.push_back(ViewCheck(check));
  for (const auto& [list, status] : {std::pair{"findings", Status::kFails},
                                     {"unexpected_passes", Status::kFails},
                                     {"expected", Status::kExpected},
                                     {"known", Status::kKnown}}) {
    for (const Json& entry : ListAt(report, list)) {
      const auto owner = std::find_if(checks.begin(), checks.end(), [&](const Json& check) {
        const auto fields = {"subject", "property", "file", "check", "goldens"};
        return std::all_of(fields.begin(), fields.end(), [&](const char* field) {
          return TextAt(check, field) == TextAt(entry, field);
        });
      });
      if (owner != checks.end()) {
        view.checks[owner - checks.begin()].findings.push_back(view.findings.size());
      }
      view.findings.push_back(ViewFinding(entry, status));
    }
  }
  for (size_t i = 0; i < view.checks.size(); ++i) {
    if (checks[i].contains("check"))
      view.checks[i].subject += " (" + TextAt(checks[i], "check") + ")";
    const std::string torch = TextAt(checks[i], "torch");
    if (torch != TextAt(report.at("environment"), "torch"))
      view.checks[i].backend += ", torch " + torch;
    if (checks[i].contains("goldens")) view.checks[i].property += " (goldens)";
    view.checks[i].outcome = OutcomeOf(view.checks[i], view.findings);
  }
}

}  // namespace

FindingView ViewFinding(const Json& entry, Status status) {
  FindingView finding{status, "", TextAt(entry, "kind"), TextAt(entry, "file"),
                      TextAt(entry, "message")};
  if (finding.kind.empty()) finding.kind = "unexpected pass";
  std::vector<std::string> names = {TextAt(entry, "subject"), TextAt(entry, "property")};
  std::erase(names, "");
  if (names.empty()) names = {QuotedFew(TextsAt(entry, "keys"))};
  finding.title = Join(names, " · ") + ": " + finding.kind;
  finding.details = {{"known bug", TextAt(entry, "title")},
                     {"expected", TextAt(entry, "reason")},
                     {"case", TextAt(entry, "summary")},
                     {"ranks", Join(TextsAt(entry, "ranks"), ", ")},
                     {"passes with", Join(TextsAt(entry, "passes_with"), " · ")},
                     {"on a CPU", TextAt(entry, "on_cpu")},
                     {"replay", TextAt(entry, "replay")},
                     {"repro", TextAt(entry, "repro")}};
  std::erase_if(finding.details, [](const auto& detail) { return detail.second.empty(); });
  if (entry.contains("heat")) finding.heat = ViewHeat(entry["heat"]);
  return finding;
}

ReportView ViewReport(const std::string& command, const Json& report,
                      std::vector<FindingView> more) {
  ReportView view{command, TextAt(report, "verdict")};
  view.seconds = report.at("seconds");
  view.counts =
      Counted(std::ssize(ListAt(report, "findings")) + std::ssize(more), "finding") + ", ";
  view.findings = std::move(more);
  ViewChecks(report, view);
  view.counts += report.contains("cases")
                     ? Counted(report["cases"].at("compared"), "case") + " compared"
                     : Counted(report.value("tensors", 0), "tensor") + " read";
  view.counts += fmt::format(" in {:.1f} s", view.seconds);
  const Json environment = report.value("environment", Json::object());
  if (environment.contains("torch")) {
    view.environment =
        fmt::format("torch {}, seed {}", TextAt(environment, "torch"), TextAt(report, "seed"));
  }
  view.gaps = TextsAt(report, "unchecked");
  if (report.contains("error")) view.gaps.insert(view.gaps.begin(), TextAt(report, "error"));
  view.skipped = TextsAt(report, "skipped");
  for (const Json& entry : ListAt(report, "left_out")) {
    view.skipped.push_back(TextAt(entry, "key") + ": " + TextAt(entry, "reason"));
  }
  view.results = TextsAt(report, "notes");
  for (const Json& step : ListAt(report, "steps")) {
    view.results.push_back(TextAt(step, "name") + (step.contains("problem")
                                                       ? " is not whole: " + TextAt(step, "problem")
                                                       : " is whole"));
  }
  if (report.value("newest_whole", Json()).is_string()) {
    view.results.push_back("the newest whole step is " + TextAt(report, "newest_whole"));
  }
  return view;
}

std::vector<std::string> AllLeftOut(const ReportView& view) {
  std::vector<std::string> skipped = view.skipped;
  for (const CheckView& check : view.checks) {
    for (const auto* remarks : {&check.problems, &check.remarks}) {
      for (const std::string& remark : *remarks) {
        skipped.push_back(fmt::format("{} · {}: {}", check.subject, check.property, remark));
      }
    }
  }
  return skipped;
}

std::string WholeText(const FindingView& finding) {
  std::string text = finding.message;
  for (const auto& [label, detail] : finding.details) text += "\n" + label + ": " + detail;
  return text;
}

}  // namespace shardcheck
