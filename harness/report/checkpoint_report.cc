#include "harness/report/checkpoint_report.h"

#include <algorithm>
#include <map>

#include "harness/core/base/text.h"
#include "harness/report/terminal.h"

namespace shardcheck {
namespace {

constexpr size_t kShownFindingsMax = 50;
constexpr size_t kShownKeysMax = 20;

std::string InBinaryUnits(int64_t bytes) {
  if (bytes < 1024) return Counted(bytes, "byte");
  auto size = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  for (; size >= 1024; size /= 1024) ++unit;
  return fmt::format("{:.1f} {}iB", size, *unit);
}

// One to a line.
std::string ListKeys(const std::vector<std::string>& keys, bool in_full) {
  const size_t shown = in_full ? keys.size() : std::min(keys.size(), kShownKeysMax);
  std::string text;
  for (size_t i = 0; i < shown; ++i) text += OneLine(keys[i]) + "\n";
  if (shown < keys.size())
    text += fmt::format("and {} more; --all lists them", keys.size() - shown);
  return text;
}

std::string RenderInputs(const std::vector<CheckpointSummary>& inputs) {
  std::vector<Line> lines;
  for (const CheckpointSummary& input : inputs) {
    lines.push_back(
        {input.label,
         fmt::format("{}\n{}, written by {}; world size {}, {}, {}", OneLine(input.path),
                     input.format, OneLine(input.writer), input.world, Counted(input.files, "file"),
                     Counted(input.keys, "key"))});
    for (const std::string& note : input.notes) lines.push_back({"note", OneLine(note)});
  }
  return RenderLines(lines);
}

std::string DescribeEntry(const Checkpoint& checkpoint, const Inspection& inspection,
                          size_t index) {
  const Entry& entry = checkpoint.entries[index];
  if (const Literal* literal = entry.literal()) return "= " + Abridged(literal->text, 80);
  if (const auto* unreadable = std::get_if<Unreadable>(&entry.content)) return unreadable->what;
  if (const auto* damaged = std::get_if<DamagedTensor>(&entry.content)) {
    return fmt::format("{:<8} {:<14} damaged", damaged->type->name, Describe(damaged->shape));
  }
  const StoredTensor& tensor = *entry.tensor();
  std::string text = fmt::format("{:<8} {:<14} {}", tensor.type->name, Describe(tensor.shape()),
                                 DescribeSharding(tensor));
  if (inspection.ties[index] != index) {
    text += fmt::format("; tied to '{}'", checkpoint.entries[inspection.ties[index]].key);
  }
  if (inspection.non_finite.empty()) return text;
  const NonFinite& count = inspection.non_finite[index];
  if (count.nan > 0) text += fmt::format("; {} NaN", count.nan);
  if (count.infinite > 0) text += fmt::format("; {} Inf", count.infinite);
  return text;
}

std::string RenderEntries(const Checkpoint& checkpoint, const Inspection& inspection) {
  constexpr size_t kKeyWidthMax = 60;
  size_t width = 0;
  for (const Entry& entry : checkpoint.entries) width = std::max(width, entry.key.size());
  std::string text = "\n";
  for (size_t i = 0; i < checkpoint.entries.size(); ++i) {
    text += fmt::format("  {:<{}}  {}\n", OneLine(checkpoint.entries[i].key),
                        std::min(width, kKeyWidthMax),
                        OneLine(DescribeEntry(checkpoint, inspection, i)));
  }
  return text;
}

std::string RenderRules(const std::vector<std::string>& rules, bool in_full) {
  constexpr size_t kShownRulesMax = 100;
  const size_t shown = in_full ? rules.size() : std::min(rules.size(), kShownRulesMax);
  std::string text = rules.empty() ? "" : "\n";
  for (size_t i = 0; i < shown; ++i) text += "  " + OneLine(rules[i]) + "\n";
  if (shown < rules.size())
    text += fmt::format("  and {} more rules; --all lists them\n", rules.size() - shown);
  return text;
}

std::string RenderKeyFinding(const KeyFinding& finding, bool in_full, bool colour) {
  std::vector<Line> lines = {{finding.kind(), OneLine(finding.message)}};
  if (finding.values) {
    const ValueErrors& values = *finding.values;
    const auto worst = [&](const WorstError& error, const char* measure) {
      return fmt::format("{:.4g} {} at {}", error.error, measure,
                         Describe(Unravel(error.index, values.shape)));
    };
    lines.push_back({"worst error", Join({worst(values.errors.absolute, "absolute"),
                                          worst(values.errors.relative, "relative"),
                                          worst(values.errors.ulp, "ULP")},
                                         " · ")});
    lines.push_back({"allowed", Describe(values.tolerance)});
    lines.push_back({"found in", OneLine(values.actual_file)});
    lines.push_back({"expected in", OneLine(values.expected_file)});
  }
  if (!finding.ranks.empty()) lines.push_back({"held by", Numbered("rank", finding.ranks)});
  if (finding.keys.size() > 3) lines.push_back({"", ListKeys(finding.keys, in_full)});
  return fmt::format("\n{} {}{}\n{}", Tinted("FAIL", Tint::kRed, colour),
                     finding.keys.front().empty() ? "the tensor" : OneLine(finding.keys.front()),
                     finding.keys.size() > 1 ? " and others" : "", RenderLines(lines));
}

std::string RenderRemarks(const CheckpointRun& run, bool in_full) {
  std::map<std::string_view, std::vector<std::string>> by_reason;
  for (const LeftOut& item : run.result.left_out) by_reason[item.reason].push_back(item.key);
  std::vector<Line> lines;
  for (const auto& [reason, keys] : by_reason) {
    lines.push_back({"not " + run.verb, fmt::format("{}: {}\n{}", Counted(std::ssize(keys), "key"),
                                                    OneLine(reason), ListKeys(keys, in_full))});
  }
  if (!run.result.copied.empty()) lines.push_back({"copied", ListKeys(run.result.copied, true)});
  for (const std::string& note : run.result.notes) lines.push_back({"note", OneLine(note)});
  return lines.empty() ? "" : "\n" + RenderLines(lines);
}

std::string RenderOutcome(const CheckpointRun& run, bool colour) {
  const CheckpointResult& result = run.result;
  std::string counts =
      fmt::format("{} ({})", Counted(result.tensors, "tensor"), InBinaryUnits(result.bytes));
  if (result.values > 0) counts += " and " + Counted(result.values, "other value");
  const bool only_steps = !run.steps.empty() && !run.inspected;
  if (only_steps) counts = Counted(std::ssize(run.steps), "step");
  counts += " " + run.verb;
  if (result.rules) counts += " by " + Counted(std::ssize(*result.rules), "rule");
  if (run.shard) counts += fmt::format(" as shard {}/{}", run.shard->index, run.shard->count);
  if (!run.output.empty()) counts += fmt::format(" to {} and verified", OneLine(run.output));
  if (!result.findings.empty()) {
    counts = Counted(std::ssize(result.findings), "finding") + ", " + counts;
  }
  counts += fmt::format(" in {:.1f} s", run.seconds);
  if (result.tolerance_used > 0) {
    counts += fmt::format("; used {:.0f}% of a tolerance", 100 * result.tolerance_used);
  }
  const auto [verdict, exit] = run.conclusion();
  std::string word = verdict;
  if (exit != kExitUnchecked && (run.inspected || only_steps))
    word = exit == kExitAgree ? "healthy" : "unhealthy";
  if (!run.output.empty()) word = "done";
  std::vector<Line> gaps;
  for (const std::string& gap : run.Gaps()) gaps.push_back({"not checked", OneLine(gap)});
  return fmt::format("\n{}: {}\n{}", Tinted(word, TintOf(verdict), colour), counts,
                     RenderLines(gaps));
}

}  // namespace

CheckpointSummary Summarize(std::string label, const Checkpoint& checkpoint) {
  return {std::move(label),
          checkpoint.path,
          checkpoint.format,
          checkpoint.writer,
          checkpoint.world,
          std::ssize(checkpoint.entries),
          std::ssize(checkpoint.files),
          checkpoint.notes};
}

std::vector<std::string> CheckpointRun::Gaps() const {
  if (!error.empty()) return {};
  if (!obstacle.empty()) return {obstacle};
  std::vector<std::string> blocking;
  for (const LeftOut& item : result.left_out) {
    if (item.blocks) blocking.push_back(item.key);
  }
  std::vector<std::string> gaps;
  if (!blocking.empty())
    gaps.push_back(QuotedFew(blocking) + " could not be read; --exclude leaves keys out");
  if (!result.unplaced.empty()) {
    gaps.push_back(QuotedFew(result.unplaced) +
                   " could not be placed: the values seem to be those that EXPECTED has left, but "
                   "in an order that was not found");
  }
  if (!gaps.empty() || !result.findings.empty()) return gaps;
  if (!result.has_tensor_values) return {"no tensor with values was " + verb};
  // There may be more runners than tensors.
  if (result.tensors + result.values == 0 && !shard && steps.empty())
    return {"nothing was " + verb};
  return {};
}

Conclusion CheckpointRun::conclusion() const {
  return Conclusion::Of(!error.empty(), !result.findings.empty(), !Gaps().empty());
}

std::string RenderSteps(const CheckpointRun& run) {
  if (run.steps.empty()) return {};
  size_t width = 0;
  for (const SavedStep& step : run.steps) width = std::max(width, step.name.size());
  std::vector<std::string> rows;
  for (const SavedStep& step : run.steps) {
    const std::string state = step.problem.empty() ? fmt::format("whole: {}, {}", step.format,
                                                                 Counted(step.tensors, "tensor"))
                                                   : "not whole: " + OneLine(step.problem);
    rows.push_back(fmt::format("{:<{}}  {}", OneLine(step.name), width, state));
  }
  const SavedStep* newest = NewestWhole(run.steps);
  return RenderLines(
      {{"steps", Join(rows, "\n")},
       {"newest whole",
        newest ? OneLine((fs::path(run.run_folder) / newest->name).string()) : "none"},
       {"note", "steps are judged by their files and keys; inspect one to check its values"}});
}

std::string RenderCheckpointRun(const CheckpointRun& run, bool in_full, bool colour) {
  std::string text = RenderSteps(run) + RenderInputs(run.inputs);
  if (run.inspected) text += RenderEntries(*run.inspected, run.inspection);
  if (run.result.rules) text += RenderRules(*run.result.rules, in_full);
  const std::deque<KeyFinding>& findings = run.result.findings;
  const size_t shown = in_full ? findings.size() : std::min(findings.size(), kShownFindingsMax);
  for (size_t i = 0; i < shown; ++i) text += RenderKeyFinding(findings[i], in_full, colour);
  if (shown < findings.size()) {
    text += fmt::format("\nand {} more; --all shows them\n", findings.size() - shown);
  }
  return text + RenderRemarks(run, in_full) + RenderOutcome(run, colour);
}

}  // namespace shardcheck
