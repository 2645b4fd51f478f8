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

  std::string Render(const ReportView& view) {
    return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
 <testsuite name="shardcheck {}" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}">
{} </testsuite>
</testsuites>
)",
                       view.command, counts_["tests"], counts_["failure"], counts_["error"],
                       counts_["skipped"], view.seconds, cases_);
  }

 private:
  std::map<std::string, int> counts_;
  std::string cases_;
};

void AddCheck(const ReportView& view, const CheckView& check, JunitSuite& suite) {
  std::vector<std::string> texts;
  std::vector<int> worlds;
  for (const auto& [world, count] : check.by_world) worlds.push_back(world);
  std::vector<std::string> output = {fmt::format("{}; {}; {} split",
                                                 view.environment + ", " + check.backend,
                                                 Counted(check.compared, "case"), check.split)};
  if (!worlds.empty()) output.push_back(Numbered("world size", worlds));
  for (const size_t position : check.findings) {
    const FindingView& finding = view.findings[position];
    (finding.status == FindingView::Status::kFails ? texts : output).push_back(WholeText(finding));
  }
  texts.insert(texts.end(), check.problems.begin(), check.problems.end());
  output.insert(output.end(), check.remarks.begin(), check.remarks.end());
  std::string element = check.outcome == "failed" ? "failure" : "";
  if (check.outcome == "inconclusive") element = "error";
  if (check.outcome == "not run" || check.outcome == "expected failure") {
    element = "skipped";
    texts = {check.outcome};
  }
  suite.Add(check.subject, check.property, check.seconds, element, Join(texts, "\n\n"),
            Join(output, "\n"));
}

}  // namespace

std::string EscapeMarkup(std::string_view text) {
  static const std::map<char, std::string_view> entities = {
      {'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}, {'\'', "&#39;"}};
  std::string escaped;
  for (const char byte : text) {
    const auto entity = entities.find(byte);
    escaped += entity != entities.end() ? entity->second : std::string_view(&byte, 1);
    // XML has no way to hold U+FFFE or U+FFFF, so they become U+FFFD.
    if (escaped.ends_with("\xEF\xBF\xBE") || escaped.ends_with("\xEF\xBF\xBF"))
      escaped.back() = '\xBD';
  }
  return escaped;
}

std::string RenderJunit(const ReportView& view) {
  JunitSuite suite;
  std::set<size_t> placed;
  for (const CheckView& check : view.checks) {
    AddCheck(view, check, suite);
    placed.insert(check.findings.begin(), check.findings.end());
  }
  for (size_t i = 0; i < view.findings.size(); ++i) {
    const FindingView& finding = view.findings[i];
    if (placed.contains(i) || finding.status != FindingView::Status::kFails) continue;
    suite.Add(view.command, finding.title, 0, "failure", WholeText(finding));
  }
  for (size_t i = 0; i < view.gaps.size(); ++i) {
    suite.Add(view.command, fmt::format("not checked {}", i + 1), 0, "error", view.gaps[i]);
  }
  if (suite.empty()) {
    suite.Add(view.command, view.command, view.seconds, "", "", Join(view.results, "\n"));
  }
  for (size_t i = 0; i < view.skipped.size(); ++i) {
    suite.Add(view.command, fmt::format("left out {}", i + 1), 0, "skipped", view.skipped[i]);
  }
  return suite.Render(view);
}

}  // namespace shardcheck
