#include "harness/judge/endings.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/judge/wording.h"
#include "harness/protocol/ledger.h"

namespace shardcheck {
namespace {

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

// Where the first of `ranks` stands.
Whereabouts WhereaboutsOf(const Evidence& evidence, const std::vector<int>& ranks) {
  const RankRecord& record = evidence.ranks[ranks.front()];
  Whereabouts where = {
      ranks, record.ending, record.step, record.error_type, record.error_text, record.stack};
  if (!record.calls.empty()) where.last_call = record.calls.back();
  if (const std::optional<Unmatched> unmatched = FindUnmatched(evidence.ranks, ranks.front())) {
    where.waits_in = *unmatched->call;
    where.absent = unmatched->absent;
    if (!unmatched->different.empty())
      where.met = {unmatched->different.front().first, *unmatched->different.front().second};
  }
  return where;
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

  Whereabouts where = WhereaboutsOf(evidence, {earliest});
  where.ranks = failed;
  return {.code = crashed ? Code::kCrashed : Code::kRaised,
          .step = first.step,
          .error_type = first.error_type,
          .site = Site(first),
          .ranks = failed,
          .details = {where}};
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

// One for each group of ranks that a reader could not tell apart.
std::vector<Detail> GroupWhereabouts(const Evidence& evidence) {
  std::vector<Detail> groups;
  std::map<std::string, size_t> positions;
  for (int rank = 0; rank < std::ssize(evidence.ranks); ++rank) {
    Whereabouts where = WhereaboutsOf(evidence, {rank});
    const size_t at =
        positions.try_emplace(DescribeWhereabouts(where), positions.size()).first->second;
    if (at < groups.size()) {
      std::get<Whereabouts>(groups[at]).ranks.push_back(rank);
    } else if (at < kRanksShownMax) {
      groups.emplace_back(std::move(where));
    }
  }
  return groups;
}

Verdict Inconclusive(const std::string& why, const Finding& seen) {
  return Verdict::Of(Verdict::Outcome::kInconclusive, why + Explain(seen).message);
}

}  // namespace

Verdict JudgeEnding(const Evidence& evidence) {
  SHARDCHECK_ASSERT(evidence.end != Evidence::End::kFinished);
  if (evidence.end == Evidence::End::kFailed) {
    Finding finding = BlameFailure(evidence);
    const bool raised = finding.code == Code::kRaised;
    if (raised && (finding.step == "fill" || finding.step == "poison"))
      return Inconclusive("known values could not be put into the shards: ", finding);
    if (raised && finding.step == "prepare")
      return Inconclusive("the case could not be set up: ", finding);
    if (finding.error_type == "NoSharedFolder") return Inconclusive("", finding);
    return Verdict::Of(std::move(finding));
  }
  if (const auto& proof = evidence.proof) {
    return Verdict::Of({.code = Code::kDeadlock,
                        .step = proof->step,
                        .ranks = proof->at_fault,
                        .details = {ProvedDeadlock{proof->text}}});
  }
  Finding finding = {.code = Code::kDeadlock, .details = GroupWhereabouts(evidence)};
  if (evidence.end == Evidence::End::kTimeout) {
    return Inconclusive(
        "a step outlasted --timeout. It may hang or only be slow: the ranks' collectives prove no "
        "deadlock\n",
        finding);
  }
  // A call that returns at once may hold its rank up only in a later step.
  const int waiting = RanksThat(evidence, Ending::kRunning).front();
  const std::string& called_in = FindUnmatched(evidence.ranks, waiting).value().call->step;
  finding.step = called_in.empty() ? evidence.ranks[waiting].step : called_in;
  finding.ranks = BlameDeadlock(evidence);
  return Verdict::Of(finding);
}

Finding StallOf(const Evidence& evidence) {
  const std::vector<int> waiting = RanksThat(evidence, Ending::kRunning);
  return {.code = Code::kStalled,
          .step = evidence.ranks[waiting.at(0)].step,
          .ranks = waiting,
          .details = GroupWhereabouts(evidence)};
}

Verdict JudgeSingleDevice(const Evidence& reference) {
  const Whereabouts device = WhereaboutsOf(reference, {0});
  if (device.error_type == "SIGKILL") {
    return Verdict::Of(Verdict::Outcome::kInconclusive,
                       "one device was ended with SIGKILL twice; the machine may be out of memory");
  }
  const bool slow = device.ending == Ending::kRunning;
  std::string reason =
      slow ? fmt::format("on one device, {} outlasted --timeout", device.step)
           : fmt::format("on one device, {} fails with {}", device.step, DescribeError(device));
  if (const std::string stack = DescribeStack(device); !stack.empty()) reason += "\n" + stack;
  return Verdict::Of(slow ? Verdict::Outcome::kInconclusive : Verdict::Outcome::kBroken, reason);
}

Verdict JudgeUnanimity(const Evidence& sharded, const std::string& step) {
  if (sharded.end == Evidence::End::kFinished) return {};
  Verdict ending = JudgeEnding(sharded);
  Finding& finding = ending.finding;
  if (!ending.found() || finding.code != Code::kRaised || finding.step != step) return ending;

  const Refusal refusal = {RanksThat(sharded, Ending::kRaised),
                           std::get<Whereabouts>(finding.details[0])};
  const std::vector<int> waiting = RanksThat(sharded, Ending::kRunning);
  for (const int rank : waiting) {
    if (FindUnmatched(sharded.ranks, rank)) continue;
    return Verdict::Of(Verdict::Outcome::kInconclusive,
                       fmt::format("{} refused with {}, and rank {} had not ended",
                                   Who(refusal.refusing), DescribeError(refusal.first), rank));
  }
  if (!waiting.empty()) {
    finding.code = Code::kRefusalStrandsRanks;
    finding.details = {refusal, WhereaboutsOf(sharded, waiting)};
    return ending;
  }
  const std::vector<int> accepting = RanksThat(sharded, Ending::kFinished);
  if (accepting.empty()) return {};
  return Verdict::Of({.code = Code::kAcceptedBySomeRanks,
                      .step = step,
                      .site = "on some ranks",
                      .ranks = accepting,
                      .details = {refusal}});
}

Verdict JudgeRefusal(const Evidence& reference, const Evidence& sharded, bool declared) {
  Whereabouts device = WhereaboutsOf(reference, {0});
  device.ranks = {kOneDevice};
  if (sharded.end != Evidence::End::kFinished)
    return declared ? JudgeUnanimity(sharded, device.step) : JudgeSingleDevice(reference);
  return Verdict::Of({.code = Code::kAccepted,
                      .step = device.step,
                      .ranks = RanksThat(sharded, Ending::kFinished),
                      .details = {Refusal{device.ranks, device}}});
}

}  // namespace shardcheck
