#include "harness/report/render/view.h"

#include <algorithm>

#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

using Status = ReportedFinding::Status;

std::string TorchOf(const RunReport& report) {
  return DescribeValue(report.environment.value("torch", Json("")));
}

std::string OutcomeOf(const CheckRow& row, const RunReport& report) {
  const auto any = [&](Status status) {
    return std::ranges::any_of(row.findings,
                               [&](size_t i) { return report.findings[i].status == status; });
  };
  if (any(Status::kFound) || any(Status::kUnexpectedPass)) return "failed";
  if (!row.problems.empty()) return "inconclusive";
  if (any(Status::kExpected)) return "expected failure";
  if (row.check.cases.compared == 0) return "not run";
  return any(Status::kKnown) ? "known bug" : "passed";
}

CheckRow RowOf(const ReportedCheck& check, const RunReport& report) {
  CheckRow row{check, check.name.subject, check.name.property, check.backend};
  if (!check.name.check.empty()) row.subject += " (" + check.name.check + ")";
  if (!check.name.goldens.empty()) row.property += " (goldens)";
  if (check.torch != TorchOf(report)) row.backend += ", torch " + check.torch;
  for (const auto& [world, count] : check.cases.by_world) row.worlds.push_back(world);
  if (check.broken) row.problems.push_back(*check.broken);
  if (check.inconclusive) row.problems.push_back(*check.inconclusive);
  for (const auto& [reason, count] : check.not_run) {
    row.remarks.push_back(Counted(count, "draw") + " not run: " + reason);
  }
  row.remarks.insert(row.remarks.end(), check.notes.begin(), check.notes.end());
  return row;
}

}  // namespace

std::string Legible(const std::string& text) {
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
  return Printable(is_ascii ? text : ValidUtf8(text));
}

std::string TitleOf(const ReportedFinding& finding) {
  Names names = {finding.name.subject, finding.name.property};
  std::erase(names, "");
  return (names.empty() ? QuotedFew(finding.keys) : Join(names, " · ")) + ": " +
         (finding.status == Status::kUnexpectedPass ? "unexpected pass" : finding.kind);
}

std::vector<Line> DetailsOf(const ReportedFinding& finding) {
  std::vector<Line> details;
  const auto add = [&](const char* label, const Json& value, const char* separator = " · ") {
    Names parts;
    for (const Json& part : value) parts.push_back(DescribeValue(part));
    if (std::string text = Join(parts, separator); !text.empty()) details.push_back({label, text});
  };
  const auto stored = [&](const char* field) {
    return finding.stored.contains(field) ? finding.stored[field] : Json();
  };
  add("known bug", stored("title"));
  add("expected", stored("reason"));
  add("case", stored("summary"));
  add("ranks", finding.ranks, ", ");
  add("passes with", stored("passes_with"));
  add("on a CPU", stored("on_cpu"));
  add("replay", stored("replay"));
  add("repro", stored("repro"));
  return details;
}

std::string WholeText(const ReportedFinding& finding) {
  std::string text = finding.message;
  for (const Line& detail : DetailsOf(finding)) text += "\n" + detail.label + ": " + detail.text;
  return text;
}

std::string CountsOf(const RunReport& report) {
  return fmt::format("{}, {} in {:.1f} s", Counted(report.Count(Status::kFound), "finding"),
                     report.tensors ? Counted(*report.tensors, "tensor") + " read"
                                    : Counted(report.cases.compared, "case") + " compared",
                     report.seconds);
}

std::string EnvironmentOf(const RunReport& report) {
  if (!report.environment.contains("torch")) return "";
  return fmt::format("torch {}, seed {}", TorchOf(report), report.seed);
}

Names GapsOf(const RunReport& report) {
  Names gaps = report.gaps;
  if (report.error) gaps.insert(gaps.begin(), *report.error);
  return gaps;
}

Names AllLeftOut(const RunReport& report) {
  Names skipped = report.skipped;
  for (const CheckRow& row : RowsOf(report)) {
    for (const Names* remarks : {&row.problems, &row.remarks}) {
      for (const std::string& remark : *remarks) {
        skipped.push_back(fmt::format("{} · {}: {}", row.subject, row.property, remark));
      }
    }
  }
  return skipped;
}

std::vector<CheckRow> RowsOf(const RunReport& report) {
  std::vector<CheckRow> rows;
  for (const ReportedCheck& check : report.checks) rows.push_back(RowOf(check, report));
  for (size_t i = 0; i < report.findings.size(); ++i) {
    const auto owner = std::ranges::find_if(
        rows, [&](const CheckRow& row) { return row.check.name == report.findings[i].name; });
    if (owner != rows.end()) owner->findings.push_back(i);
  }
  for (CheckRow& row : rows) row.outcome = OutcomeOf(row, report);
  return rows;
}

}  // namespace shardcheck
