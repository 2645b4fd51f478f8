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

std::string CoverageMatrix(const std::vector<CheckView>& checks) {
  if (checks.empty()) return "";
  std::set<int> worlds;
  for (const CheckView& check : checks) {
    for (const auto& [world, count] : check.by_world) worlds.insert(world);
  }
  std::string html = "<h2>Cases compared</h2>\n<table>\n<tr><th>Subject<th>Property<th>Ran on";
  for (const int world : worlds) html += fmt::format("<th>World {}", world);
  html += "<th>Split a tensor<th>Outcome\n";
  const auto cell = [](int64_t count) {
    return fmt::format(R"(<td class="count {}">{})", count > 0 ? "ran" : "absent", count);
  };
  for (const CheckView& check : checks) {
    html += fmt::format("<tr><td>{}<td>{}<td>{}", EscapeMarkup(check.subject),
                        EscapeMarkup(check.property), EscapeMarkup(check.backend));
    for (const int world : worlds) {
      html += cell(check.by_world.contains(world) ? check.by_world.at(world) : 0);
    }
    const std::string outcome =
        check.findings.empty()
            ? check.outcome
            : fmt::format(R"(<a class="{}" href="#finding-{}">{}</a>)", ToneOf(check.outcome),
                          check.findings.front(), check.outcome);
    html +=
        fmt::format("{}<td class=\"{}\">{}\n", cell(check.split), ToneOf(check.outcome), outcome);
  }
  return html + "</table>\n";
}

std::string FindingSection(const FindingView& finding, size_t position) {
  const bool fails = finding.status == FindingView::Status::kFails;
  std::string html = fmt::format(
      "<section id=\"finding-{}\">\n<h3 class=\"{}\">{}{}</h3>\n<pre>{}</pre>\n<dl>", position,
      fails ? "bad" : "unsure", fails ? "" : "Not failing: ", EscapeMarkup(finding.title),
      EscapeMarkup(finding.message));
  for (const auto& [label, text] : finding.details) {
    html += fmt::format("<dt>{}<dd>{}", label, EscapeMarkup(text));
  }
  return html + "</dl>\n" + (finding.heat ? RenderHeatMap(*finding.heat) : "") + "</section>\n";
}

}  // namespace

std::string RenderHtml(const ReportView& view) {
  const std::string verdict = EscapeMarkup(view.verdict);
  std::string html = kPageHead;
  html += fmt::format(
      "<title>shardcheck {0}: {1}</title>\n<h1>shardcheck {0}: <span "
      "class=\"{2}\">{1}</span></h1>\n"
      "<p>{3}<br>{4}</p>\n",
      view.command, verdict, ToneOf(verdict), view.counts, EscapeMarkup(view.environment));
  html += HtmlList("Not checked", view.gaps) + HtmlList("Notes", view.results);
  html += CoverageMatrix(view.checks);
  if (!view.findings.empty()) html += "<h2>Findings</h2>\n";
  for (size_t i = 0; i < std::min(view.findings.size(), kPageItemsMax); ++i) {
    html += FindingSection(view.findings[i], i);
  }
  return html + HowManyMore(view.findings.size()) + HtmlList("Left out", AllLeftOut(view)) +
         "</html>\n";
}

}  // namespace shardcheck
