#include <algorithm>
#include <cctype>

#include "harness/core/base/text.h"
#include "harness/report/render/render.h"

namespace shardcheck {
namespace {

// GitHub cuts a job's summary off at 1 MiB.
constexpr size_t kFindingsShownMax = 50;
constexpr size_t kBulletsShownMax = 1000;

// Markdown lets any ASCII punctuation be escaped.
std::string EscapeInline(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) escaped += '\\';
    escaped += byte == '\n' ? ' ' : byte;
  }
  return escaped;
}

std::string Fenced(const std::string& text) {
  std::string fence = "```";
  while (text.find(fence) != std::string::npos) fence += '`';
  return fmt::format("{0}text\n{1}\n{0}\n", fence, text);
}

std::string Bullets(std::string_view title, const std::vector<std::string>& items) {
  std::string text = items.empty() ? "" : fmt::format("\n### {}\n\n", title);
  for (size_t i = 0; i < std::min(items.size(), kBulletsShownMax); ++i) {
    text += "- " + EscapeInline(items[i]) + "\n";
  }
  if (items.size() > kBulletsShownMax) {
    text += fmt::format("\nThe JSON report has {} more.\n", items.size() - kBulletsShownMax);
  }
  return text;
}

std::string EscapeCommand(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char byte : text) {
    const bool plain = special.find(byte) == std::string_view::npos;
    escaped += plain ? std::string(1, byte) : fmt::format("%{:02X}", static_cast<int>(byte));
  }
  return escaped;
}

std::string Annotation(const std::string& file, const std::string& title, const std::string& text) {
  constexpr std::string_view kInProperty = "%\r\n:,";
  return fmt::format("::error {}title={}::{}\n",
                     file.empty() ? "" : "file=" + EscapeCommand(file, kInProperty) + ",",
                     EscapeCommand(title, kInProperty), EscapeCommand(text, "%\r\n"));
}

}  // namespace

std::string RenderMarkdown(const ReportView& view) {
  std::string text = fmt::format("## shardcheck {}: {}\n\n{}", view.command,
                                 EscapeInline(view.verdict), view.counts);
  text += (view.environment.empty() ? "" : "; " + EscapeInline(view.environment)) + "\n";
  text += Bullets("Not checked", view.gaps) + Bullets("Notes", view.results);
  if (!view.checks.empty()) {
    text += "\n| Subject | Property | Outcome | Ran on | World sizes | Cases | Split |\n";
    text += "|---|---|---|---|---|--:|--:|\n";
  }
  for (const CheckView& check : view.checks) {
    std::vector<int> worlds;
    for (const auto& [world, count] : check.by_world) worlds.push_back(world);
    text += fmt::format("| {} | {} | {} | {} | {} | {} | {} |\n", EscapeInline(check.subject),
                        EscapeInline(check.property), check.outcome, EscapeInline(check.backend),
                        fmt::join(worlds, ", "), check.compared, check.split);
  }
  for (size_t i = 0; i < std::min(view.findings.size(), kFindingsShownMax); ++i) {
    const FindingView& finding = view.findings[i];
    const bool fails = finding.status == FindingView::Status::kFails;
    text +=
        fmt::format("\n### {}{}\n\n{}", fails ? "" : "Not failing: ", EscapeInline(finding.title),
                    Fenced(WholeText(finding)));
  }
  if (view.findings.size() > kFindingsShownMax) {
    text +=
        fmt::format("\nThe JSON report has {} more.\n", view.findings.size() - kFindingsShownMax);
  }
  return text + Bullets("Left out", AllLeftOut(view));
}

std::string RenderAnnotations(const ReportView& view) {
  std::string text;
  for (const FindingView& finding : view.findings) {
    if (finding.status != FindingView::Status::kFails) continue;
    text += Annotation(finding.file, finding.title, WholeText(finding));
  }
  for (const std::string& gap : view.gaps)
    text += Annotation("", "shardcheck could not check", gap);
  return text;
}

}  // namespace shardcheck
