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
std::string EscapeInline(const std::string& text) {
  std::string escaped;
  for (const char byte : Legible(text)) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) escaped += '\\';
    escaped += byte == '\n' ? ' ' : byte;
  }
  return escaped;
}

std::string Fenced(const std::string& text) {
  std::string fence = "```";
  while (text.find(fence) != std::string::npos) fence += '`';
  return fmt::format("{0}text\n{1}\n{0}\n", fence, Legible(text));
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

std::string EscapeCommand(const std::string& text, std::string_view special) {
  std::string escaped;
  for (const char byte : Legible(text)) {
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

std::string RenderMarkdown(const std::string& command, const RunReport& report) {
  std::string text = fmt::format("## shardcheck {}: {}\n\n{}", command,
                                 EscapeInline(report.conclusion().verdict), CountsOf(report));
  const std::string environment = EnvironmentOf(report);
  text += (environment.empty() ? "" : "; " + EscapeInline(environment)) + "\n";
  text += Bullets("Not checked", GapsOf(report)) + Bullets("Notes", report.notes) +
          Bullets("Rules", report.additions.value("rules", Names()));
  if (!report.checks.empty()) {
    text += "\n| Subject | Property | Outcome | Ran on | World sizes | Cases | Split |\n";
    text += "|---|---|---|---|---|--:|--:|\n";
  }
  for (const CheckRow& row : RowsOf(report)) {
    text +=
        fmt::format("| {} | {} | {} | {} | {} | {} | {} |\n", EscapeInline(row.subject),
                    EscapeInline(row.property), row.outcome, EscapeInline(row.backend),
                    fmt::join(row.worlds, ", "), row.check.cases.compared, row.check.cases.split);
  }
  for (size_t i = 0; i < std::min(report.findings.size(), kFindingsShownMax); ++i) {
    const ReportedFinding& finding = report.findings[i];
    text += fmt::format("\n### {}{}\n\n{}",
                        finding.fails() ? "" : "Not failing: ", EscapeInline(TitleOf(finding)),
                        Fenced(WholeText(finding)));
  }
  if (report.findings.size() > kFindingsShownMax) {
    text +=
        fmt::format("\nThe JSON report has {} more.\n", report.findings.size() - kFindingsShownMax);
  }
  return text + Bullets("Left out", AllLeftOut(report));
}

std::string RenderAnnotations(const RunReport& report) {
  std::string text;
  for (const ReportedFinding& finding : report.findings) {
    if (!finding.fails()) continue;
    text += Annotation(finding.name.file, TitleOf(finding), WholeText(finding));
  }
  for (const std::string& gap : GapsOf(report))
    text += Annotation("", "shardcheck could not check", gap);
  return text;
}

}  // namespace shardcheck
