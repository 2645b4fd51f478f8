#include "harness/cli/outputs.h"

#include <cstdlib>
#include <fstream>
#include <random>

#include "harness/render/render.h"

namespace shardcheck {
namespace {

// GitHub obeys any line of a log that starts with "::". Between two uses of this word it does not.
const std::string& ResumeWord() {
  static const std::string word =
      fmt::format("shardcheck-{:x}{:x}", std::random_device()(), std::random_device()());
  return word;
}

}  // namespace

std::vector<std::string> ReportPaths(const Options& options) {
  std::vector<std::string> paths = {options.json, options.junit, options.html, options.markdown};
  std::erase(paths, "");
  return paths;
}

void BeginReports(const Options& options, Terminal& terminal) {
  std::set<fs::path> seen;
  for (const std::string& path : ReportPaths(options)) {
    RequireWritable(path);
    if (!seen.insert(fs::absolute(path).lexically_normal()).second && !path.starts_with("/dev/")) {
      throw BadInput(fmt::format("two reports would both be written to {}", path));
    }
  }
  if (options.github) terminal.Print(fmt::format("::stop-commands::{}\n", ResumeWord()));
}

bool WantsRenderings(const Options& options) {
  return options.github || !(options.junit + options.html + options.markdown).empty();
}

void WriteRenderings(const Options& options, const Json& report, Terminal& terminal) {
  if (!WantsRenderings(options)) return;
  const ReportView view = ViewReport(options.command_name, report);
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
  WriteRenderings(options, report, terminal);
}

}  // namespace shardcheck
