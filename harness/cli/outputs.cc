#include "harness/cli/outputs.h"

#include <cstdlib>
#include <fstream>
#include <random>

#include "harness/cli/report_paths.h"
#include "harness/report/render/render.h"

namespace shardcheck {
namespace {

// GitHub obeys any line of a log that starts with "::". Between two uses of this word it does not.
const std::string& ResumeWord() {
  static const std::string word =
      fmt::format("shardcheck-{:x}{:x}", std::random_device()(), std::random_device()());
  return word;
}

}  // namespace

void BeginReports(const Options& options, Terminal& terminal) {
  RequireReportPaths(options);
  if (options.github) terminal.Print(fmt::format("::stop-commands::{}\n", ResumeWord()));
}

bool WantsRenderings(const Options& options) {
  return options.github || !(options.junit + options.html + options.markdown).empty();
}

void WriteRenderings(const Options& options, const ReportView& view, Terminal& terminal) {
  if (!options.junit.empty()) WriteFile(options.junit, RenderJunit(view));
  if (!options.html.empty()) WriteFile(options.html, RenderHtml(view));
  if (!options.markdown.empty()) WriteFile(options.markdown, RenderMarkdown(view));
  if (!options.github) return;
  terminal.Print(fmt::format("::{}::\n{}", ResumeWord(), RenderAnnotations(view)));
  if (const char* summary = std::getenv("GITHUB_STEP_SUMMARY")) {
    std::ofstream(summary, std::ios::app) << RenderMarkdown(view);
  }
}

void WriteReports(const Options& options, const Json& report, Terminal& terminal) {
  if (!options.json.empty()) WriteFile(options.json, Dump(report, 1) + "\n");
  if (WantsRenderings(options)) {
    WriteRenderings(options, ViewReport(options.command_name, report), terminal);
  }
}

}  // namespace shardcheck
