#include "harness/core/base/text.h"
#include "harness/report/render/render.h"
#include "harness/report/terminal.h"

namespace shardcheck {

std::string RenderGateSummary(const RunReport& report, bool colour) {
  std::vector<Line> lines;
  const auto cut_short = [&](size_t start, const char* label) {
    constexpr size_t kShownMax = 50;
    if (lines.size() <= start + kShownMax) return;
    const size_t more = lines.size() - start - kShownMax;
    lines.resize(start + kShownMax);
    lines.push_back({label, fmt::format("and {} more; the JSON report has them", more)});
  };
  for (const ReportedFinding& finding : report.findings) {
    if (finding.fails()) {
      lines.push_back({"fails", TitleOf(finding) + "\n" + Split(finding.message, '\n').front()});
    } else if (finding.status == ReportedFinding::Status::kExpected) {
      lines.push_back({"expected", TitleOf(finding)});
    }
  }
  cut_short(0, "fails");
  for (const std::string& gap : GapsOf(report)) lines.push_back({"not checked", gap});
  const size_t left_out = lines.size();
  for (const std::string& reason : report.skipped) lines.push_back({"left out", reason});
  cut_short(left_out, "left out");
  return fmt::format("\n{}: {}\n{}", TintedVerdict(report.conclusion().verdict, colour),
                     CountsOf(report), RenderLines(lines));
}

}  // namespace shardcheck
