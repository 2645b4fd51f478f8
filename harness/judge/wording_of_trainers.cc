#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/judge/wording.h"

namespace shardcheck {
namespace {

constexpr const char* kStraightRun = "the straight run";
constexpr size_t kEntriesShownMax = 24;
constexpr size_t kStateShownMax = 6;

std::string DescribeRun(const Ordeal& ordeal) {
  if (ordeal.resumes.empty()) {
    return ordeal.saved_at > 0
               ? fmt::format("was saved after step {}, and not stopped", ordeal.saved_at)
               : "";
  }
  std::string text =
      fmt::format("was resumed after step {}", fmt::join(ordeal.resumes, " and after step "));
  if (ordeal.saved_world > 0)
    text += fmt::format(", from the files of {}", Counted(ordeal.saved_world, "rank"));
  return text;
}

Line DescribeWrongStep(const WrongStep& wrong) {
  std::map<std::string, std::vector<int>> by_value;
  for (int rank = 0; rank < std::ssize(wrong.returned); ++rank) {
    if (!wrong.returned[rank].empty()) by_value[wrong.returned[rank]].push_back(rank);
  }
  Names parts;
  for (const auto& [value, ranks] : by_value) parts.push_back(value + " on " + Who(ranks));
  return {"load", fmt::format("returned {}; every rank should return {}{}", Join(parts, ", and "),
                              wrong.allowed.size() > 1 ? "the same, either " : "",
                              fmt::join(wrong.allowed, " or "))};
}

std::vector<Line> DescribeSymptom(const Finding& finding) {
  const Ordeal& ordeal = finding.ordeal.value();
  if (const auto* wrong = std::get_if<WrongStep>(&finding.details.at(0)))
    return {DescribeWrongStep(*wrong)};
  std::vector<Line> lines;
  if (ordeal.step > 0) lines.push_back({"first differs", fmt::format("at step {}", ordeal.step)});
  if (std::holds_alternative<Changed>(finding.details.front())) {
    // Once one thing differs, nearly all do.
    const auto& change = std::get<Changed>(finding.details.front());
    lines.push_back(
        {change.key, Who({change.rank}) + " " + DescribeDeparture(change, kStraightRun)});
    if (finding.keys.size() > 1)
      lines.push_back({"also", QuotedFew({finding.keys.begin() + 1, finding.keys.end()})});
    return lines;
  }
  Finding plain = finding;
  plain.ordeal.reset();
  if (finding.kind() == Kind::kRaised) lines.push_back({"fails in", finding.step});
  for (Line& line : Explain(plain).lines) lines.push_back(std::move(line));
  return lines;
}

Line DescribeState(const Ordeal& ordeal) {
  const char* moment = ordeal.resumes.empty() ? "save" : "load";
  Names parts = {
      ordeal.confirmed
          ? fmt::format("this differs right after the {}, and the run agrees once it is put back:",
                        moment)
          : fmt::format(
                "this differs right after the {}, but putting it back did not mend the run:",
                moment)};
  for (const Changed& change : ordeal.state) {
    if (parts.size() > kStateShownMax) break;
    parts.push_back(fmt::format("{}: {} {}", change.key, Who({change.rank}),
                                DescribeDeparture(change, kStraightRun)));
  }
  if (ordeal.state.size() > kStateShownMax)
    parts.push_back(fmt::format("and {} more", ordeal.state.size() - kStateShownMax));
  return {ordeal.confirmed ? "cause" : "suspects", Join(parts, "\n")};
}

}  // namespace

std::string DescribeDeparture(const Changed& change, std::string_view other) {
  if (!change.now) return fmt::format("lacks it, and {} has it", other);
  if (!change.was)
    return fmt::format("has {}, and {} lacks it", DescribeHolding(*change.now), other);
  if (change.elements.empty()) {
    return fmt::format("has {}, and {} {}", DescribeHolding(*change.now), other,
                       DescribeHolding(*change.was));
  }
  const std::string place = ElementCount(change.now->local_shape) > 1
                                ? fmt::format(" at local index {}", change.local_index)
                                : "";
  return fmt::format("has {}{}, and {} {}", DescribeElement(change.elements[1], 0), place, other,
                     DescribeElement(change.elements[0], 0));
}

std::string Describe(const Interruption& interruption, bool names_rank) {
  const FileOperation& operation = interruption.operation;
  const std::string who = Who({operation.rank});
  std::string text = Describe(operation);
  const bool kills_one = interruption.misfortune == Misfortune::kKillOne;
  if (names_rank && !kills_one) text += " by " + who;
  text = interruption.written > 0
             ? fmt::format("{} into {}", Counted(interruption.written, "byte"), text)
             : "at " + text;
  if (interruption.misfortune == Misfortune::kFullDisk) return "the disk is full " + text;
  return fmt::format("{} is killed {}",
                     kills_one    ? who
                     : names_rank ? "every rank"
                                  : "every process",
                     text);
}

std::string Describe(const std::vector<FolderEntry>& entries) {
  Names lines;
  for (const FolderEntry& entry : entries) {
    if (lines.size() == kEntriesShownMax) {
      lines.push_back(fmt::format("and {} more", entries.size() - kEntriesShownMax));
      break;
    }
    lines.push_back(entry.path.ends_with('/')
                        ? entry.path + " (empty)"
                        : fmt::format("{} ({})", entry.path, DescribeBytes(entry.bytes)));
  }
  return lines.empty() ? "nothing" : Join(lines, "\n");
}

std::string JoinLines(const std::vector<Line>& lines) {
  Names sentences;
  for (const Line& line : lines) sentences.push_back(line.label + ": " + line.text);
  return Join(sentences, "\n");
}

Explanation ExplainTrainer(const Finding& finding) {
  const Ordeal& ordeal = finding.ordeal.value();
  std::vector<Line> lines;
  if (ordeal.interruption) {
    lines.push_back({"interrupted", fmt::format("in the save of step {}, {}", ordeal.saved_at,
                                                Describe(*ordeal.interruption))});
    lines.push_back({"left", Describe(ordeal.left)});
  }
  if (const std::string run = DescribeRun(ordeal);
      !run.empty() && (!ordeal.interruption || !ordeal.resumes.empty()))
    lines.push_back({"the run", run});
  for (Line& line : DescribeSymptom(finding)) lines.push_back(std::move(line));
  if (!ordeal.state.empty()) lines.push_back(DescribeState(ordeal));
  return {JoinLines(lines), lines};
}

}  // namespace shardcheck
