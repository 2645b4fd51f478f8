#include "harness/judge/endings.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/protocol/ledger.h"

namespace shardcheck {
namespace {

constexpr size_t kErrorBytesMax = 2000;
constexpr size_t kFramesMax = 6;
constexpr size_t kRanksShownMax = 4;

std::vector<int> RanksThat(const Evidence& evidence, Ending ending) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(evidence.ranks); ++rank) {
    const RankRecord& record = evidence.ranks[rank];
    // Most ranks of a fake world are not run.
    const bool absent = record.ending == Ending::kFinished && record.steps_begun == 0;
    if (record.ending == ending && !absent) ranks.push_back(rank);
  }
  return ranks;
}

std::string Site(const RankRecord& record) {
  const Frames frames = ForeignFrames(record.stack);
  if (frames.empty()) return "";
  return fs::path(frames.back().file).filename().string() + ":" + frames.back().function;
}

std::string DescribeError(const RankRecord& record) {
  if (record.error_text.empty()) return record.error_type;
  std::string text = Abridged(record.error_text, kErrorBytesMax);
  std::replace(text.begin(), text.end(), '\t', ' ');
  return record.error_type + ": " + text;
}

// A long stack keeps its start, its end, and the innermost frame outside torch.
std::string DescribeStack(const RankRecord& record) {
  const Frames frames = ForeignFrames(record.stack);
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

std::string DescribeLastCall(const RankRecord& record) {
  if (record.calls.empty()) return "none";
  return fmt::format("{}, in {}", Describe(record.calls.back()), record.calls.back().step);
}

void AddWhereabouts(const RankRecord& record, Finding& finding) {
  const std::string stack = DescribeStack(record);
  if (!stack.empty()) finding.lines.push_back({"stack", stack});
  finding.lines.push_back({"last collective", DescribeLastCall(record)});
  finding.message += fmt::format("\n{}{}last collective: {}", stack, stack.empty() ? "" : "\n",
                                 DescribeLastCall(record));
}

// Peers of a dead rank raise errors of their own, so a crash outranks every exception.
Finding BlameFailure(const Evidence& evidence) {
  std::vector<int> failed = RanksThat(evidence, Ending::kCrashed);
  const bool crashed = !failed.empty();
  if (!crashed) failed = RanksThat(evidence, Ending::kRaised);
  const int earliest = *std::min_element(failed.begin(), failed.end(), [&](int a, int b) {
    return evidence.ranks[a].steps_begun < evidence.ranks[b].steps_begun;
  });
  const RankRecord& first = evidence.ranks[earliest];
  std::erase_if(failed, [&](int rank) {
    const RankRecord& record = evidence.ranks[rank];
    return record.error_type != first.error_type || record.step != first.step;
  });

  Finding finding;
  finding.kind = crashed ? Kind::kCrash : Kind::kRaised;
  finding.step = first.step;
  finding.error_type = first.error_type;
  finding.site = Site(first);
  finding.ranks = failed;
  const std::string event =
      fmt::format("{} {}, in {}", crashed ? "ended with" : "raised",
                  crashed ? first.error_type : DescribeError(first), first.step);
  const std::string who = Numbered("rank", failed);
  finding.message = crashed ? who + " " + event : DescribeError(first);
  finding.lines.push_back({who, crashed ? event : DescribeError(first)});
  AddWhereabouts(first, finding);
  const std::optional<Unmatched> unmatched = FindUnmatched(evidence.ranks, earliest);
  if (unmatched && !unmatched->different.empty()) {
    const auto& [peer, call] = unmatched->different.front();
    finding.lines.push_back({"mismatch", fmt::format("rank {} called {}", peer, Describe(*call))});
  }
  return finding;
}

// Those who finished without making a call are at fault. If all still wait, the smaller side is.
std::vector<int> BlameDeadlock(const Evidence& evidence) {
  std::set<int> walked_away;
  std::set<int> outvoted;
  const std::vector<int> waiting = RanksThat(evidence, Ending::kRunning);
  for (const int rank : waiting) {
    const Unmatched unmatched = FindUnmatched(evidence.ranks, rank).value();
    for (const int peer : unmatched.absent) {
      if (evidence.ranks[peer].ending == Ending::kFinished) walked_away.insert(peer);
    }
    const size_t dissent = unmatched.different.size() + unmatched.absent.size();
    const bool has_two_ends = unmatched.call->op == "send" || unmatched.call->op == "recv";
    if (has_two_ends || 2 * dissent >= unmatched.call->members.size()) outvoted.insert(rank);
  }
  if (!walked_away.empty()) return {walked_away.begin(), walked_away.end()};
  return outvoted.empty() ? waiting : std::vector(outvoted.begin(), outvoted.end());
}

std::string DescribeStanding(const Evidence& evidence, int rank) {
  const RankRecord& record = evidence.ranks[rank];
  if (record.ending == Ending::kFinished) {
    return "finished; its last collective: " + DescribeLastCall(record);
  }
  const std::optional<Unmatched> unmatched = FindUnmatched(evidence.ranks, rank);
  std::string text;
  if (!unmatched) {
    text = fmt::format("is still in {}; its last collective: {}", record.step,
                       DescribeLastCall(record));
  } else if (unmatched->different.empty()) {
    text = fmt::format("waits in {}, which {} never called", Describe(*unmatched->call),
                       Numbered("rank", unmatched->absent));
  } else {
    const auto& [peer, call] = unmatched->different.front();
    text = fmt::format("waits in {}, where rank {} called {}", Describe(*unmatched->call), peer,
                       call->op == unmatched->call->op ? Describe(*call) : call->op);
  }
  const std::string stack = DescribeStack(record);
  return stack.empty() ? text : text + "\n" + stack;
}

// One line for each group of ranks that stand alike.
std::vector<Line> DescribeStandings(const Evidence& evidence) {
  std::vector<std::pair<std::string, std::vector<int>>> groups;
  for (int rank = 0; rank < std::ssize(evidence.ranks); ++rank) {
    const std::string text = DescribeStanding(evidence, rank);
    const auto alike = std::find_if(groups.begin(), groups.end(),
                                    [&](const auto& group) { return group.first == text; });
    if (alike != groups.end()) {
      alike->second.push_back(rank);
    } else if (groups.size() < kRanksShownMax) {
      groups.push_back({text, {rank}});
    }
  }
  std::vector<Line> lines;
  lines.reserve(groups.size());
  for (const auto& [text, ranks] : groups) lines.push_back({Numbered("rank", ranks), text});
  return lines;
}

std::string JoinLines(const std::vector<Line>& lines) {
  std::vector<std::string> parts;
  parts.reserve(lines.size());
  for (const Line& line : lines) parts.push_back(line.label + ": " + line.text);
  return Join(parts, "\n");
}

}  // namespace

Verdict JudgeEnding(const Evidence& evidence) {
  SHARDCHECK_ASSERT(evidence.end != Evidence::End::kFinished);
  if (evidence.end == Evidence::End::kFailed) {
    Finding finding = BlameFailure(evidence);
    if (finding.kind == Kind::kRaised && (finding.step == "fill" || finding.step == "poison")) {
      return Verdict::Of(Verdict::Outcome::kInconclusive,
                         "known values could not be put into the shards: " + finding.message);
    }
    if (finding.kind == Kind::kRaised && finding.step == "prepare") {
      return Verdict::Of(Verdict::Outcome::kInconclusive,
                         "the case could not be set up: " + finding.message);
    }
    if (finding.error_type == "NoSharedFolder") {
      return Verdict::Of(Verdict::Outcome::kInconclusive, finding.message);
    }
    return Verdict::Of(std::move(finding));
  }
  if (const auto& proof = evidence.proof) {
    return Verdict::Of({.kind = Kind::kHang,
                        .step = proof->step,
                        .ranks = proof->at_fault,
                        .message = proof->text,
                        .lines = {{"in " + proof->step, proof->text}}});
  }
  const std::vector<Line> standings = DescribeStandings(evidence);
  if (evidence.end == Evidence::End::kTimeout) {
    return Verdict::Of(Verdict::Outcome::kInconclusive,
                       "a step outlasted --timeout. It may hang or only be slow: the ranks' "
                       "collectives prove no deadlock\n" +
                           JoinLines(standings));
  }
  Finding finding;
  finding.kind = Kind::kHang;
  finding.step = evidence.ranks[RanksThat(evidence, Ending::kRunning).front()].step;
  finding.ranks = BlameDeadlock(evidence);
  finding.lines = standings;
  finding.message = JoinLines(standings);
  return Verdict::Of(finding);
}

Verdict JudgeSingleDevice(const Evidence& reference) {
  const RankRecord& record = reference.ranks.front();
  if (record.error_type == "SIGKILL") {
    return Verdict::Of(Verdict::Outcome::kInconclusive,
                       "one device was ended with SIGKILL twice; the machine may be out of memory");
  }
  const bool slow = record.ending == Ending::kRunning;
  std::string reason =
      slow ? fmt::format("on one device, {} outlasted --timeout", record.step)
           : fmt::format("on one device, {} fails with {}", record.step, DescribeError(record));
  if (const std::string stack = DescribeStack(record); !stack.empty()) reason += "\n" + stack;
  return Verdict::Of(slow ? Verdict::Outcome::kInconclusive : Verdict::Outcome::kBroken, reason);
}

Verdict JudgeUnanimity(const Evidence& sharded, const std::string& step) {
  if (sharded.end == Evidence::End::kFinished) return {};
  Verdict ending = JudgeEnding(sharded);
  Finding& finding = ending.finding;
  if (!ending.found() || finding.kind != Kind::kRaised || finding.step != step) return ending;
  const int refusing = finding.ranks.front();
  const std::string refusal =
      fmt::format("{} refused with {}", Numbered("rank", RanksThat(sharded, Ending::kRaised)),
                  DescribeError(sharded.ranks[refusing]));
  std::vector<int> accepting = RanksThat(sharded, Ending::kFinished);
  std::vector<int> waiting;
  for (int rank = 0; rank < std::ssize(sharded.ranks); ++rank) {
    const RankRecord& record = sharded.ranks[rank];
    if (record.ending != Ending::kRunning) continue;
    if (FindUnmatched(sharded.ranks, rank)) {
      waiting.push_back(rank);
    } else {
      return Verdict::Of(Verdict::Outcome::kInconclusive,
                         fmt::format("{}, and rank {} had not ended", refusal, rank));
    }
  }
  if (!waiting.empty()) {
    const Line standing = {Numbered("rank", waiting), DescribeStanding(sharded, waiting.front())};
    finding.kind = Kind::kHang;
    finding.message = refusal + ", and left the others waiting\n" + JoinLines({standing});
    finding.lines.push_back(standing);
    return ending;
  }
  if (accepting.empty()) return {};
  const std::string who = Numbered("rank", accepting);
  return Verdict::Of(
      {.kind = Kind::kAccepted,
       .step = step,
       .site = "on some ranks",
       .ranks = accepting,
       .message = fmt::format("the ranks disagree: {} went on, but {}", who, refusal),
       .lines = {{who, "went on without an error"}, finding.lines.front()}});
}

Verdict JudgeRefusal(const Evidence& reference, const Evidence& sharded, bool declared) {
  const RankRecord& refusal = reference.ranks.front();
  if (sharded.end != Evidence::End::kFinished) {
    return declared ? JudgeUnanimity(sharded, refusal.step) : JudgeSingleDevice(reference);
  }
  const std::vector<int> accepting = RanksThat(sharded, Ending::kFinished);
  Finding finding;
  finding.kind = Kind::kAccepted;
  finding.step = refusal.step;
  finding.ranks = accepting;
  finding.lines = {{Numbered("rank", accepting), "went on without an error"},
                   {"one device", DescribeError(refusal)}};
  finding.message =
      fmt::format("{} accepted {} that one device refuses with {}", Numbered("rank", accepting),
                  refusal.step == "load" ? "a checkpoint" : "a run", DescribeError(refusal));
  return Verdict::Of(finding);
}

}  // namespace shardcheck
