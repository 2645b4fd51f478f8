#include "harness/run/outputs.h"

#include <cstdlib>
#include <fstream>
#include <random>

#include "harness/report/render/render.h"
#include "harness/report/report_json.h"

namespace shardcheck {
namespace {

// GitHub obeys any line of a log that starts with "::". Between two uses of this word it does not.
const std::string& ResumeWord() {
  static const std::string word =
      fmt::format("shardcheck-{:x}{:x}", std::random_device()(), std::random_device()());
  return word;
}

}  // namespace

void BeginReports(const Request& request, Terminal& terminal) {
  RequireReportPaths(request);
  if (request.outputs.github) terminal.Print(fmt::format("::stop-commands::{}\n", ResumeWord()));
}

bool WantsRenderings(const Outputs& outputs) {
  return outputs.github || !(outputs.junit + outputs.html + outputs.markdown).empty();
}

void WriteRenderings(const Request& request, const RunReport& report, Terminal& terminal) {
  const Outputs& outputs = request.outputs;
  const std::string command = Name(request.command);
  if (!outputs.junit.empty()) WriteFile(outputs.junit, RenderJunit(command, report));
  if (!outputs.html.empty()) WriteFile(outputs.html, RenderHtml(command, report));
  if (!outputs.markdown.empty()) WriteFile(outputs.markdown, RenderMarkdown(command, report));
  if (!outputs.github) return;
  terminal.Print(fmt::format("::{}::\n{}", ResumeWord(), RenderAnnotations(report)));
  if (const char* summary = std::getenv("GITHUB_STEP_SUMMARY")) {
    std::ofstream(summary, std::ios::app) << RenderMarkdown(command, report);
  }
}

void WriteReports(const Request& request, const RunReport& report, Terminal& terminal) {
  if (!request.outputs.json.empty()) WriteFile(request.outputs.json, ReportJson(report));
  WriteRenderings(request, report, terminal);
}

}  // namespace shardcheck
