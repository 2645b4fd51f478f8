#include <algorithm>
#include <set>

#include "harness/report/render/render.h"

namespace shardcheck {
namespace {

constexpr const char* kPageHead = R"html(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 64em; margin: 2em auto; padding: 0 1em;
       color: #1f2328; background: #fff; overflow-wrap: anywhere }
table { border-collapse: collapse; display: block; overflow-x: auto; overflow-wrap: normal }
th, td { border: 1px solid #d0d7de; padding: .25em .7em; text-align: left }
td.count { text-align: right; font-variant-numeric: tabular-nums }
td.ran { background: #dafbe1 } td.absent { background: #f6f8fa; color: #6e7781 }
.good { color: #1a7f37 } .bad { color: #cf222e } .unsure { color: #9a6700 }
section { border: 1px solid #d0d7de; border-radius: 6px; padding: 0 1em 1em; margin: 1em 0 }
pre { white-space: pre-wrap; background: #f6f8fa; padding: .7em }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2em 1em } dd { margin: 0 }
dt, figcaption { color: #57606a } figure { margin: 0 } svg { max-width: 100%; height: auto }
</style>
)html";

// A browser stalls on a page of 100,000 findings.
constexpr size_t kPageItemsMax = 1000;

std::string HowManyMore(size_t count) {
  if (count <= kPageItemsMax) return "";
  return fmt::format("<p>These are the first {}. The JSON report has {} more.</p>\n", kPageItemsMax,
                     count - kPageItemsMax);
}

const char* ToneOf(const std::string& outcome) {
  if (outcome == "agree" || outcome == "passed") return "good";
  return outcome == "disagree" || outcome == "failed" ? "bad" : "unsure";
}

std::string HtmlList(std::string_view title, const std::vector<std::string>& items) {
  if (items.empty()) return "";
  std::string html = fmt::format("<h2>{}</h2>\n<ul>\n", title);
  for (size_t i = 0; i < std::min(items.size(), kPageItemsMax); ++i) {
    html += "<li>" + EscapeMarkup(items[i]) + "</li>\n";
  }
  return html + "</ul>\n" + HowManyMore(items.size());
}

std::string CoverageMatrix(const std::vector<CheckRow>& rows) {
  if (rows.empty()) return "";
  std::set<int> worlds;
  for (const CheckRow& row : rows) worlds.insert(row.worlds.begin(), row.worlds.end());
  std::string html = "<h2>Cases compared</h2>\n<table>\n<tr><th>Subject<th>Property<th>Ran on";
  for (const int world : worlds) html += fmt::format("<th>World {}", world);
  html += "<th>Split a tensor<th>Outcome\n";
  const auto cell = [](int64_t count) {
    return fmt::format(R"(<td class="count {}">{})", count > 0 ? "ran" : "absent", count);
  };
  for (const CheckRow& row : rows) {
    html += fmt::format("<tr><td>{}<td>{}<td>{}", EscapeMarkup(row.subject),
                        EscapeMarkup(row.property), EscapeMarkup(row.backend));
    const std::map<int, int>& counts = row.check.cases.by_world;
    for (const int world : worlds) html += cell(counts.contains(world) ? counts.at(world) : 0);
    const std::string outcome =
        row.findings.empty() ? row.outcome
                             : fmt::format(R"(<a class="{}" href="#finding-{}">{}</a>)",
                                           ToneOf(row.outcome), row.findings.front(), row.outcome);
    html += fmt::format("{}<td class=\"{}\">{}\n", cell(row.check.cases.split), ToneOf(row.outcome),
                        outcome);
  }
  return html + "</table>\n";
}

std::string FindingSection(const ReportedFinding& finding, size_t position) {
  std::string html =
      fmt::format("<section id=\"finding-{}\">\n<h3 class=\"{}\">{}{}</h3>\n<pre>{}</pre>\n<dl>",
                  position, finding.fails() ? "bad" : "unsure",
                  finding.fails() ? "" : "Not failing: ", EscapeMarkup(TitleOf(finding)),
                  EscapeMarkup(finding.message));
  for (const auto& [label, text] : DetailsOf(finding)) {
    html += fmt::format("<dt>{}<dd>{}", label, EscapeMarkup(text));
  }
  return html + "</dl>\n" + (finding.heat ? RenderHeatMap(*finding.heat) : "") +
         (finding.map ? RenderMapView(*finding.map) : "") + "</section>\n";
}

}  // namespace

std::string RenderHtml(const std::string& command, const RunReport& report) {
  const std::string verdict = EscapeMarkup(report.conclusion().verdict);
  std::string html = kPageHead;
  html += fmt::format(
      "<title>shardcheck {0}: {1}</title>\n<h1>shardcheck {0}: <span "
      "class=\"{2}\">{1}</span></h1>\n"
      "<p>{3}<br>{4}</p>\n",
      command, verdict, ToneOf(verdict), CountsOf(report), EscapeMarkup(EnvironmentOf(report)));
  html += HtmlList("Not checked", GapsOf(report)) + HtmlList("Notes", report.notes);
  html +=
      HtmlList("Rules", report.additions.value("rules", Names())) + CoverageMatrix(RowsOf(report));
  for (const Json& map : report.additions.value("maps", Json::array())) {
    html += fmt::format("<h2>The map of {}</h2>\n<p>{}</p>\n{}", EscapeMarkup(map.at("subject")),
                        EscapeMarkup(map.at("summary")), RenderMapView(DecodeMapView(map)));
  }
  if (!report.findings.empty()) html += "<h2>Findings</h2>\n";
  for (size_t i = 0; i < std::min(report.findings.size(), kPageItemsMax); ++i) {
    html += FindingSection(report.findings[i], i);
  }
  return html + HowManyMore(report.findings.size()) + HtmlList("Left out", AllLeftOut(report)) +
         "</html>\n";
}

}  // namespace shardcheck
