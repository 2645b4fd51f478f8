#include "harness/protocol/ledger.h"

#include <algorithm>
#include <set>

namespace shardcheck {
namespace {

bool IsTransfer(const Call& call) { return call.op == "send" || call.op == "recv"; }

// Groups made at the same point by different sets of ranks can share a name.
bool SameGroup(const Call& a, const Call& b) {
  return a.group == b.group && a.members == b.members;
}

std::vector<const Call*> CollectivesOn(const RankRecord& record, const Call& group) {
  std::vector<const Call*> calls;
  for (const Call& call : record.calls) {
    if (!IsTransfer(call) && SameGroup(call, group)) calls.push_back(&call);
  }
  return calls;
}

bool SizesFit(const Call& a, const Call& b) {
  if (a.count == b.count) return true;
  if (a.op != "all_gather") return a.op != "all_reduce" && a.op != "broadcast" && a.op != "reduce";
  // One form of all-gather is counted by its whole output, the other by one rank's part.
  return std::max(a.count, b.count) == std::min(a.count, b.count) * std::ssize(a.members);
}

bool CanMeet(const Call& a, const Call& b) {
  return a.op == b.op && a.peer == b.peer && SizesFit(a, b);
}

Unmatched MatchLastCollective(const std::vector<RankRecord>& ranks, int rank, const Call& last) {
  Unmatched unmatched{&last, {}, {}};
  const size_t position = CollectivesOn(ranks[rank], last).size() - 1;
  for (const int member : last.members) {
    const std::vector<const Call*> theirs = CollectivesOn(ranks.at(member), last);
    if (theirs.size() <= position) {
      unmatched.absent.push_back(member);
    } else if (!CanMeet(last, *theirs[position])) {
      unmatched.different.emplace_back(member, theirs[position]);
    }
  }
  return unmatched;
}

Unmatched MatchLastTransfer(const std::vector<RankRecord>& ranks, int rank, const Call& last) {
  // A peer of -1 is a receive from any source, or here any peer at all.
  const auto count = [&](int owner, std::string_view op, int peer, bool or_any) {
    const std::vector<Call>& calls = ranks.at(owner).calls;
    return std::count_if(calls.begin(), calls.end(), [&](const Call& call) {
      return call.op == op && SameGroup(call, last) &&
             (peer < 0 || call.peer == peer || (or_any && call.peer < 0));
    });
  };
  std::vector<int> peers = last.peer >= 0 ? std::vector{last.peer} : last.members;
  if (last.peer < 0) std::erase(peers, rank);
  int64_t answers = 0;
  for (const int peer : peers)
    answers += count(peer, last.op == "send" ? "recv" : "send", rank, true);
  if (answers >= count(rank, last.op, last.peer, false)) peers.clear();
  return {&last, peers, {}};
}

}  // namespace

std::optional<Unmatched> FindUnmatched(const std::vector<RankRecord>& ranks, int rank) {
  // Calls of one kind complete in order, so only the last of each kind needs a look.
  std::set<std::tuple<std::string, std::string, int>> seen;
  const std::vector<Call>& calls = ranks[rank].calls;
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    const bool transfer = IsTransfer(*call);
    if (!seen.emplace(call->group, transfer ? call->op : "", transfer ? call->peer : 0).second) {
      continue;
    }
    const Unmatched unmatched =
        transfer ? MatchLastTransfer(ranks, rank, *call) : MatchLastCollective(ranks, rank, *call);
    if (!unmatched.absent.empty() || !unmatched.different.empty()) return unmatched;
  }
  return std::nullopt;
}

}  // namespace shardcheck
