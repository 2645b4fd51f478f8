#include <set>

#include "harness/core/base/text.h"
#include "harness/report/render/render.h"

namespace shardcheck {
namespace {

class JunitSuite {
 public:
  // `element` is "failure", "error", "skipped", or empty for a pass.
  void Add(const std::string& group, const std::string& name, double seconds,
           const std::string& element, const std::string& text, const std::string& output = "") {
    ++counts_["tests"];
    ++counts_[element];
    cases_ += fmt::format(R"(  <testcase classname="{}" name="{}" time="{:.3f}">)",
                          EscapeMarkup(group), EscapeMarkup(name), seconds);
    if (!element.empty()) {
      cases_ += fmt::format(R"(<{0} message="{1}">{2}</{0}>)", element,
                            EscapeMarkup(text.substr(0, text.find('\n'))), EscapeMarkup(text));
    }
    if (!output.empty()) cases_ += "<system-out>" + EscapeMarkup(output) + "</system-out>";
    cases_ += "</testcase>\n";
  }

  bool empty() const { return cases_.empty(); }

  std::string Render(const std::string& command, double seconds) {
    return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
 <testsuite name="shardcheck {}" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}">
{} </testsuite>
</testsuites>
)",
                       command, counts_["tests"], counts_["failure"], counts_["error"],
                       counts_["skipped"], seconds, cases_);
  }

 private:
  std::map<std::string, int> counts_;
  std::string cases_;
};

void AddCheck(const RunReport& report, const CheckRow& row, JunitSuite& suite) {
  std::vector<std::string> texts;
  std::vector<std::string> output = {
      fmt::format("{}; {}; {} split", EnvironmentOf(report) + ", " + row.backend,
                  Counted(row.check.cases.compared, "case"), row.check.cases.split)};
  if (!row.worlds.empty()) output.push_back(Numbered("world size", row.worlds));
  for (const size_t position : row.findings) {
    const ReportedFinding& finding = report.findings[position];
    (finding.fails() ? texts : output).push_back(WholeText(finding));
  }
  texts.insert(texts.end(), row.problems.begin(), row.problems.end());
  output.insert(output.end(), row.remarks.begin(), row.remarks.end());
  std::string element = row.outcome == "failed" ? "failure" : "";
  if (row.outcome == "inconclusive") element = "error";
  if (row.outcome == "not run" || row.outcome == "expected failure") {
    element = "skipped";
    texts = {row.outcome};
  }
  suite.Add(row.subject, row.property, row.check.seconds, element, Join(texts, "\n\n"),
            Join(output, "\n"));
}

}  // namespace

std::string EscapeMarkup(const std::string& text) {
  static const std::map<char, std::string_view> entities = {
      {'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}, {'\'', "&#39;"}};
  std::string escaped;
  for (const char byte : Legible(text)) {
    const auto entity = entities.find(byte);
    escaped += entity != entities.end() ? entity->second : std::string_view(&byte, 1);
    // XML has no way to hold U+FFFE or U+FFFF, so they become U+FFFD.
    if (escaped.ends_with("\xEF\xBF\xBE") || escaped.ends_with("\xEF\xBF\xBF"))
      escaped.back() = '\xBD';
  }
  return escaped;
}

std::string RenderJunit(const std::string& command, const RunReport& report) {
  JunitSuite suite;
  std::set<size_t> placed;
  for (const CheckRow& row : RowsOf(report)) {
    AddCheck(report, row, suite);
    placed.insert(row.findings.begin(), row.findings.end());
  }
  for (size_t i = 0; i < report.findings.size(); ++i) {
    const ReportedFinding& finding = report.findings[i];
    if (placed.contains(i) || !finding.fails()) continue;
    suite.Add(command, TitleOf(finding), 0, "failure", WholeText(finding));
  }
  const Names gaps = GapsOf(report);
  for (size_t i = 0; i < gaps.size(); ++i) {
    suite.Add(command, fmt::format("not checked {}", i + 1), 0, "error", gaps[i]);
  }
  if (suite.empty()) {
    Names output = report.additions.value("rules", Names());
    output.insert(output.end(), report.notes.begin(), report.notes.end());
    suite.Add(command, command, report.seconds, "", "", Join(output, "\n"));
  }
  for (size_t i = 0; i < report.skipped.size(); ++i) {
    suite.Add(command, fmt::format("left out {}", i + 1), 0, "skipped", report.skipped[i]);
  }
  return suite.Render(command, report.seconds);
}

}  // namespace shardcheck
