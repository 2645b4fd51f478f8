#include "harness/libtorch/world/blame.h"

#include <algorithm>
#include <set>

#include "harness/libtorch/world/wording.h"

namespace shardcheck::internal {
namespace {

using RankEnding = RankOutcome::Ending;

std::vector<int> RanksThat(const WorldOutcome& outcome, RankEnding ending) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(outcome.ranks); ++rank) {
    if (outcome.ranks[rank].ending == ending) ranks.push_back(rank);
  }
  return ranks;
}

void Conclude(WorldOutcome::End end, const char* what, const std::function<std::string(int)>& text,
              WorldOutcome& outcome) {
  outcome.end = end;
  outcome.message = std::string(what) + ", at fault: " + NameRanks(outcome.at_fault) + "\n" +
                    LinesByRank(static_cast<int>(outcome.ranks.size()), text);
}

// The counts for each member, where the call's own count does not tell them.
std::string DescribeParts(const Request& request) {
  const auto list = [&](const char* verb, const std::vector<Span>& spans) {
    std::vector<int64_t> counts;
    for (const Span& span : spans) counts.push_back(span.count);
    const bool even = std::count(counts.begin(), counts.end(), counts[0]) == std::ssize(counts);
    return even ? "" : verb + ("[" + c10::Join(", ", counts) + "]");
  };
  if (request.call.peer >= 0) return "";
  return list(", sending ", request.sends) + list(", expecting ", request.receives);
}

bool WaitsForItself(const std::vector<Stall>& stalls, int rank) {
  std::vector<bool> seen(stalls.size());
  std::vector<int> ahead = stalls[rank].absent;
  while (!ahead.empty()) {
    const int next = ahead.back();
    ahead.pop_back();
    if (seen[next]) continue;
    seen[next] = true;
    ahead.insert(ahead.end(), stalls[next].absent.begin(), stalls[next].absent.end());
  }
  return seen[rank];
}

std::vector<int> CausesOfStalls(const std::vector<Stall>& stalls, const WorldOutcome& outcome) {
  const auto finished = [&](int rank) {
    return outcome.ranks[rank].ending == RankEnding::kFinished;
  };
  std::set<int> walked_away;
  std::vector<int> circle;
  std::vector<int> outvoted;
  for (int rank = 0; rank < std::ssize(stalls); ++rank) {
    const auto& [call, absent] = stalls[rank];
    if (call == nullptr) continue;
    const bool any_will_do = call->op == "recv" && call->peer < 0;
    if (!any_will_do || std::all_of(absent.begin(), absent.end(), finished)) {
      std::copy_if(absent.begin(), absent.end(), std::inserter(walked_away, walked_away.end()),
                   finished);
    }
    if (!WaitsForItself(stalls, rank)) continue;
    circle.push_back(rank);
    const bool transfer = call->op == "send" || call->op == "recv";
    if (transfer || 2 * absent.size() >= call->members.size()) outvoted.push_back(rank);
  }
  if (!walked_away.empty()) return {walked_away.begin(), walked_away.end()};
  if (!outvoted.empty()) return outvoted;
  return circle.empty() ? RanksThat(outcome, RankEnding::kBlocked) : circle;
}

std::string DescribeStall(const Stall& stall, const RankOutcome& rank) {
  const bool finished = rank.ending == RankEnding::kFinished;
  if (stall.call != nullptr) {
    return (finished ? "finished after beginning " : "waits in ") + Describe(*stall.call) +
           ", unanswered by " + NameRanks(stall.absent);
  }
  const char* state = rank.ending == RankEnding::kBlocked ? "waits for its turn" : "still running";
  return std::string(finished ? "finished" : state) +
         "; last call: " + (rank.calls.empty() ? "none" : Describe(rank.calls.back()));
}

}  // namespace

bool BlameFailure(WorldOutcome& outcome) {
  RankEnding ending = RankEnding::kDropped;
  if (RanksThat(outcome, ending).empty()) ending = RankEnding::kRaised;
  std::vector<int> failed = RanksThat(outcome, ending);
  if (failed.empty()) return false;
  outcome.end = WorldOutcome::End::kFailed;
  outcome.at_fault = std::move(failed);
  outcome.message = LinesByRank(static_cast<int>(outcome.ranks.size()), [&](int rank) {
    return outcome.ranks[rank].ending == ending ? DescribeFailure(outcome.ranks[rank]) : "";
  });
  return true;
}

void BlameMismatch(const Meeting& meeting, WorldOutcome& outcome) {
  std::vector<std::string> texts(outcome.ranks.size());
  std::vector<size_t> opponents(outcome.ranks.size());
  for (const Request& own : meeting.requests) {
    if (own.call.op.empty()) continue;
    const int rank = own.call.members[own.index];
    texts[rank] = Describe(own.call) + DescribeParts(own);
    for (const Request& other : meeting.requests) {
      if (&other == &own || other.call.op.empty()) continue;
      if (meeting.transfer || !Agree(own, other)) ++opponents[rank];
    }
  }
  // In an all-to-all, two ranks can disagree with each other alone.
  const size_t enough =
      std::min((meeting.present + 1) / 2, *std::max_element(opponents.begin(), opponents.end()));
  for (int rank = 0; rank < std::ssize(opponents); ++rank) {
    if (opponents[rank] >= enough) outcome.at_fault.push_back(rank);
  }
  Conclude(
      WorldOutcome::End::kMismatch, "mismatched calls", [&](int rank) { return texts[rank]; },
      outcome);
}

void BlameDeadlock(const std::vector<Stall>& stalls, WorldOutcome& outcome) {
  outcome.at_fault = CausesOfStalls(stalls, outcome);
  Conclude(
      WorldOutcome::End::kDeadlock, "deadlock",
      [&](int rank) { return DescribeStall(stalls[rank], outcome.ranks[rank]); }, outcome);
}

void BlameTimeout(const std::vector<Stall>& stalls, WorldOutcome& outcome) {
  outcome.at_fault = RanksThat(outcome, RankEnding::kRunning);
  if (outcome.at_fault.empty()) outcome.at_fault = CausesOfStalls(stalls, outcome);
  Conclude(
      WorldOutcome::End::kTimedOut, "timed out",
      [&](int rank) { return DescribeStall(stalls[rank], outcome.ranks[rank]); }, outcome);
}

Stall StallInLedgers(const std::vector<RankOutcome>& ranks, int rank) {
  if (ranks[rank].calls.empty()) return {};
  const LedgerEntry& last = ranks[rank].calls.back();
  const auto kind = [](const LedgerEntry& call) {
    return call.op == "send" || call.op == "recv" ? call.op : "collective";
  };
  // Counts the calls of `owner` that could involve `peer`, or any peer if that is -1.
  const auto count = [&](int owner, const std::string& wanted, int peer) {
    const std::vector<LedgerEntry>& calls = ranks[owner].calls;
    return std::count_if(calls.begin(), calls.end(), [&](const LedgerEntry& call) {
      return kind(call) == wanted && call.group == last.group && call.tag == last.tag &&
             (peer < 0 || call.peer < 0 || call.peer == peer);
    });
  };
  std::vector<int> absent = last.members;
  std::erase(absent, rank);
  if (kind(last) == "collective") {
    const int64_t own = count(rank, "collective", -1);
    std::erase_if(absent, [&](int member) { return count(member, "collective", -1) >= own; });
  } else {
    if (last.peer >= 0) absent = {last.peer};
    int64_t answers = 0;
    for (const int peer : absent) answers += count(peer, last.op == "send" ? "recv" : "send", rank);
    if (answers >= count(rank, last.op, last.peer)) absent.clear();
  }
  return absent.empty() ? Stall{} : Stall{&last, absent};
}

}  // namespace shardcheck::internal
