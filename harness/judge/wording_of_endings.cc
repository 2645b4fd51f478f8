#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/judge/wording.h"

namespace shardcheck {
namespace {

constexpr size_t kErrorBytesMax = 2000;
constexpr size_t kFramesMax = 6;

std::string DescribeLastCall(const Whereabouts& where) {
  if (!where.last_call) return "none";
  return fmt::format("{}, in {}", Describe(*where.last_call), where.last_call->step);
}

Explanation ExplainFailure(const Whereabouts& failed) {
  const bool crashed = failed.ending == Ending::kCrashed;
  const std::string who = Who(failed.ranks);
  const std::string event =
      crashed ? fmt::format("ended with {}, in {}", failed.error_type, failed.step)
              : DescribeError(failed);
  Explanation explained = {crashed ? who + " " + event : event, {{who, event}}};
  if (const std::string stack = DescribeStack(failed); !stack.empty()) {
    explained.lines.push_back({"stack", stack});
    explained.message += "\n" + stack;
  }
  explained.lines.push_back({"last collective", DescribeLastCall(failed)});
  explained.message += "\nlast collective: " + DescribeLastCall(failed);
  if (const auto& met = failed.met) {
    explained.lines.push_back(
        {"mismatch", fmt::format("rank {} called {}", met->first, Describe(met->second))});
  }
  return explained;
}

// Adds a line for each Whereabouts among the details.
void AddWhereabouts(const Finding& finding, Explanation& explained) {
  for (const Detail& detail : finding.details) {
    const auto* where = std::get_if<Whereabouts>(&detail);
    if (where == nullptr) continue;
    const Line line = {Who(where->ranks), DescribeWhereabouts(*where)};
    explained.message += (explained.message.empty() ? "" : "\n") + line.label + ": " + line.text;
    explained.lines.push_back(line);
  }
}

Explanation ExplainRefusal(const Finding& finding, const Refusal& refusal) {
  if (refusal.refusing.empty()) {
    const std::string text = "accepts parameters that the subject says it refuses";
    return {"one device " + text, {{"one device", text}}};
  }
  const std::string error = DescribeError(refusal.first);
  const std::string refused = Who(refusal.refusing) + " refused with " + error;
  if (finding.code == Code::kRefusalStrandsRanks) {
    Explanation explained = {refused + ", and left the others waiting",
                             ExplainFailure(refusal.first).lines};
    AddWhereabouts(finding, explained);
    return explained;
  }
  const std::string who = Who(finding.ranks);
  return {finding.code == Code::kAcceptedBySomeRanks
              ? fmt::format("the ranks disagree: {} went on, but {}", who, refused)
              : fmt::format("{} accepted {} that one device refuses with {}", who,
                            finding.step == "load" ? "a checkpoint" : "a run", error),
          {{who, "went on without an error"}, {Who(refusal.first.ranks), error}}};
}

}  // namespace

std::string DescribeError(const Whereabouts& where) {
  if (where.error_text.empty()) return where.error_type;
  std::string text = Abridged(where.error_text, kErrorBytesMax);
  std::replace(text.begin(), text.end(), '\t', ' ');
  return where.error_type + ": " + text;
}

// A long stack keeps its start, its end, and the innermost frame outside torch.
std::string DescribeStack(const Whereabouts& where) {
  const Frames frames = ForeignFrames(where.stack);
  size_t last_own = 0;
  for (size_t i = 0; i < frames.size(); ++i) {
    if (!IsInTorch(frames[i])) last_own = i;
  }
  std::vector<std::string> lines;
  for (size_t i = 0; i < frames.size(); ++i) {
    if (frames.size() <= kFramesMax || i < 2 || i == last_own || i + 2 >= frames.size()) {
      lines.push_back(Describe(frames[i]));
    } else if (lines.back() != "...") {
      lines.emplace_back("...");
    }
  }
  return Join(lines, "\n");
}

std::string DescribeWhereabouts(const Whereabouts& where) {
  if (where.ending == Ending::kFinished)
    return "finished; its last collective: " + DescribeLastCall(where);
  std::string text;
  if (!where.waits_in) {
    text =
        fmt::format("is still in {}; its last collective: {}", where.step, DescribeLastCall(where));
  } else if (!where.met) {
    text = fmt::format("waits in {}, which {} never called", Describe(*where.waits_in),
                       Who(where.absent));
  } else {
    const auto& [peer, call] = *where.met;
    text = fmt::format("waits in {}, where rank {} called {}", Describe(*where.waits_in), peer,
                       call.op == where.waits_in->op ? Describe(call) : call.op);
  }
  const std::string stack = DescribeStack(where);
  return stack.empty() ? text : text + "\n" + stack;
}

Explanation ExplainEnding(const Finding& finding) {
  const Detail& first = finding.details.at(0);
  if (const auto* refusal = std::get_if<Refusal>(&first)) return ExplainRefusal(finding, *refusal);
  if (finding.kind() != Kind::kHang) return ExplainFailure(std::get<Whereabouts>(first));
  Explanation explained;
  AddWhereabouts(finding, explained);
  return explained;
}

}  // namespace shardcheck
