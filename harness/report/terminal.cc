#include "harness/report/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

constexpr size_t kLabelWidthMin = 13;
constexpr size_t kLabelWidthMax = 32;
constexpr Seconds kProgressInterval{0.1};

std::string Title(const auto& check) { return OneLine(check.subject) + " · " + check.property; }

std::string DescribeBlame(const Failure& failure) {
  if (failure.blame == Blame::kPyTorch) {
    return "PyTorch's: a plain model with none of your code fails in the same way";
  }
  const std::string& step = failure.finding().step;
  if (step == "build" || (step == "shard" && failure.smallest.shard == kOwn)) {
    return "the subject's: it shows before any state-dict call";
  }
  return "not PyTorch's: a plain model passes through PyTorch's own routes";
}

std::string RenderFailure(const PropertyResult& result, const Failure& failure,
                          const Json& environment, bool colour) {
  const Case& smallest = failure.smallest;
  const bool single = failure.finding().step == kSingleDeviceStep;
  std::vector<Line> lines = {{failure.minimal ? "smallest case" : "case",
                              single ? DescribeBuilds(smallest) : DescribeCase(smallest)}};
  if (!single && DescribeCase(failure.drawn) != DescribeCase(smallest)) {
    lines.push_back({"shrunk from", DescribeCase(failure.drawn)});
  }
  if (failure.golden) {
    lines.push_back({"golden", failure.golden->file.string() + ", from " + failure.golden->origin});
  }
  if (failure.flaky)
    lines.push_back({"flaky", "this case passes in some fresh worlds; in others:"});
  for (const Line& line : Explain(failure.finding()).lines) lines.push_back(line);
  if (!failure.cause.empty()) lines.push_back({"cause", failure.cause});
  if (!failure.passes_with.empty())
    lines.push_back({"passes with", Join(failure.passes_with, " · ")});
  if (!failure.also_with.empty()) {
    lines.push_back(
        {"also with", Join({failure.also_with.begin(), failure.also_with.end()}, " · ")});
  }
  for (const Failure& other : failure.other_symptoms) {
    lines.push_back(
        {"also shows as", fmt::format("{} in {}: {}", Headline(other.kind()), other.finding().step,
                                      other.repro_file.string())});
  }
  if (failure.blame != Blame::kUnknown && !failure.found_after_seconds)
    lines.push_back({"fault", DescribeBlame(failure)});
  if (!failure.on_cpu.empty()) lines.push_back({"on a CPU", failure.on_cpu});
  if (!failure.case_file.empty()) {
    lines.push_back({"replay", failure.replay_command});
    lines.push_back({"repro", failure.repro_file.string()});
    if (failure.attempt.left != nullptr)
      lines.push_back({"folder's copy", (failure.case_file.parent_path() / kLeftFolder).string()});
  }
  const std::string where =
      single ? "one device"
             : fmt::format("{} on {}, {}", environment.value("ranks", ""),
                           environment.value("device", ""), Counted(smallest.world, "rank"));
  return fmt::format("{} {}: {}    torch {}, {}\n{}", Tinted("FAIL", Tint::kRed, colour),
                     Title(result), Headline(failure.code()),
                     OneLine(environment.value("torch", "")), where, RenderLines(lines));
}

// "load on 2 ranks, route full: 475 MiB, 240 MiB; shards: 237 MiB, 237 MiB".
std::string DescribePeak(const MemoryPeak& peak) {
  Names peaks;
  Names shards;
  for (const RankMemory& rank : peak.memory.ranks) {
    peaks.push_back(DescribeBytes(rank.peak));
    shards.push_back(DescribeBytes(rank.shards));
  }
  const auto listed = [](const Names& sizes) {
    const bool alike =
        sizes.size() > 1 && std::equal(sizes.begin() + 1, sizes.end(), sizes.begin());
    return alike ? sizes.front() + " each" : Join(sizes, ", ");
  };
  return fmt::format("{} on {}, route {}: {}; shards: {}", peak.memory.step,
                     Counted(std::ssize(peaks), "rank"), peak.test_case.route, listed(peaks),
                     listed(shards));
}

std::vector<Line> Remarks(const PropertyResult& result) {
  std::vector<Line> lines;
  Names peaks;
  for (const auto& [key, peak] : result.peaks) peaks.push_back(DescribePeak(peak));
  if (!peaks.empty()) lines.push_back({"peak memory", Join(peaks, "\n")});
  for (const Failure& failure : result.known) {
    const KnownBug& bug = *failure.known;
    std::string text = fmt::format("{}: {} ({})", bug.id, bug.title, Counted(failure.hits, "case"));
    if (!bug.link.empty()) text += "\n" + bug.link;
    lines.push_back({"known bug", text + "\n" + failure.replay_command});
  }
  for (const auto& [label, setbacks] :
       {std::pair{"inconclusive", &result.inconclusive}, std::pair{"broken", &result.broken}}) {
    // A subject that is only broken gets an error message of its own.
    if (setbacks->empty() || (setbacks == &result.broken && result.failures.empty())) continue;
    lines.push_back(
        {label, DescribeCase(setbacks->front().test_case) + "\n" + setbacks->front().reason});
  }
  for (const auto& [reason, count] : result.not_run) {
    lines.push_back({"not run", fmt::format("{}: {}", Counted(count, "draw"), reason)});
  }
  for (const std::string& note : result.notes) lines.push_back({"note", note});
  return lines;
}

std::string DescribeTally(const Tally& tally) {
  std::vector<int> worlds;
  worlds.reserve(tally.by_world.size());
  for (const auto& [world, count] : tally.by_world) worlds.push_back(world);
  if (worlds.empty()) return Counted(tally.compared, "case");
  return fmt::format("{} at {}; {} split, {} uneven", Counted(tally.compared, "case"),
                     Numbered("world size", worlds), tally.split, tally.uneven);
}

bool IsTerminal(int descriptor) {
  const char* term = std::getenv("TERM");
  return isatty(descriptor) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

}  // namespace

Tint TintOf(const std::string& verdict) {
  return verdict == "agree" ? Tint::kGreen : verdict == "disagree" ? Tint::kRed : Tint::kYellow;
}

std::string Tinted(std::string_view text, Tint tint, bool colour) {
  if (!colour) return std::string(text);
  return fmt::format("\x1b[1;{}m{}\x1b[0m", static_cast<int>(tint), text);
}

std::string OneLine(std::string_view text) { return Join(Split(Printable(text), '\n'), "\\n"); }

std::string RenderLines(const std::vector<Line>& lines) {
  size_t width = kLabelWidthMin;
  for (const Line& line : lines) {
    if (line.label.size() <= kLabelWidthMax) width = std::max(width, line.label.size());
  }
  const std::string indent = "\n" + std::string(width + 4, ' ');
  std::string text;
  for (const Line& line : lines) {
    std::vector<std::string> parts = Split(Printable(line.text), '\n');
    std::erase(parts, "");
    text += fmt::format("  {:<{}}{}{}\n", OneLine(line.label), width,
                        line.label.size() > width ? indent : "  ", Join(parts, indent));
  }
  return text;
}

std::string RenderProperty(const PropertyResult& result, const Json& environment, bool colour) {
  std::string text;
  for (const Failure& failure : result.failures) {
    text += "\n" + RenderFailure(result, failure, environment, colour);
  }
  int failed = 0;
  for (const Failure& failure : result.failures) failed += failure.hits;
  std::string mark = Tinted("ok  ", Tint::kGreen, colour);
  std::string outcome = DescribeTally(result.tally);
  if (failed > 0) {
    text += "\n";
    mark = Tinted("fail", Tint::kRed, colour);
    outcome = fmt::format("{} of {}", failed, outcome);
  } else if (!result.inconclusive.empty() || !result.broken.empty() || result.tally.compared == 0) {
    mark = Tinted("??  ", Tint::kYellow, colour);
  }
  if (result.interruptions > 0)
    outcome += "; recovered from " + Counted(result.interruptions, "interruption");
  if (result.tolerance_used > 0 && failed == 0) {
    outcome += fmt::format("; used {:.0f}% of a tolerance", 100 * result.tolerance_used);
  }
  return text +
         fmt::format("{} {}: {} ({:.1f} s)\n", mark, Title(result), outcome, result.seconds) +
         RenderLines(Remarks(result));
}

std::string RenderBroken(const PropertyResult& result) {
  const Setback& first = result.broken.front();
  if (first.misdeclared) {
    const bool of_trainer = FindProperty(result.property).check_trainer != nullptr;
    return fmt::format("{}::{} cannot be checked: {}\n  The case was {}.", result.file.string(),
                       result.subject, Join(Split(first.reason, '\n'), "\n  "),
                       of_trainer ? DescribeCase(first.test_case)
                                  : fmt::format("world={} {}", first.test_case.world,
                                                DescribeBuilds(first.test_case)));
  }
  std::string advice = "Fix it, or exclude such parameters with the subject's where=.";
  if (first.test_case.model != first.test_case.saved) {
    advice += " If the model should refuse such a checkpoint, say so with refuses=.";
  }
  return fmt::format("{}::{} is broken with {}: {}\n  {}", result.file.string(), result.subject,
                     DescribeBuilds(first.test_case), Join(Split(first.reason, '\n'), "\n  "),
                     advice);
}

std::string TintedVerdict(const std::string& verdict, bool colour) {
  return Tinted(verdict, TintOf(verdict), colour);
}

std::string RenderSummary(const RunReport& report, bool colour) {
  std::set<Json> known;
  for (const ReportedFinding& finding : report.findings) {
    if (finding.status == ReportedFinding::Status::kKnown) known.insert(finding.stored.at("id"));
  }
  const int64_t found = report.Count(ReportedFinding::Status::kFound);
  std::string counts = Counted(report.cases.compared, "case") + " compared";
  if (found > 0) counts = Counted(found, "finding") + ", " + counts;
  if (!known.empty()) counts += ", " + Counted(std::ssize(known), "known PyTorch bug");
  std::vector<Line> gaps;
  if (report.environment.value("ranks", "") == "fake")
    gaps.push_back({"not checked", kFakeRanksGap});
  for (const std::string& gap : report.gaps) gaps.push_back({"not checked", gap});
  for (const ReportedCheck* broken : report.BrokenChecks()) {
    if (broken->misdeclared) continue;
    gaps.push_back(
        {"broken", Title(broken->name) + " fails on one device too, so the exit code is 2"});
  }
  return fmt::format("\n{}: {} in {:.1f} s\n{}", TintedVerdict(report.conclusion().verdict, colour),
                     counts, report.seconds, RenderLines(gaps));
}

Terminal::Terminal()
    : colour_(IsTerminal(STDOUT_FILENO) && std::getenv("NO_COLOR") == nullptr),
      interactive_(IsTerminal(STDERR_FILENO)) {}

void Terminal::Print(std::string_view text) {
  ClearProgress();
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

void Terminal::PrintError(std::string_view message) {
  ClearProgress();
  std::fputs(fmt::format("shardcheck: {}\n", Printable(message)).c_str(), stderr);
}

void Terminal::ShowProgress(std::string_view text) {
  if (!interactive_ || (progress_shown_ && Since(progress_at_) < kProgressInterval)) return;
  winsize size = {};
  const bool has_width = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 8;
  const std::string line = Abridged(OneLine(text), (has_width ? size.ws_col : 80) - 4);
  std::fputs(fmt::format("\r\x1b[K{}", line).c_str(), stderr);
  progress_shown_ = true;
  progress_at_ = Clock::now();
}

void Terminal::ClearProgress() {
  if (std::exchange(progress_shown_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace shardcheck
