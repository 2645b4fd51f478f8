#include "harness/checkpoint/rearranged/choice.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>
#include <unordered_map>

#include "harness/core/base/errors.h"
#include "harness/core/base/interrupt.h"

namespace shardcheck::rearranged {
namespace {

// For each holder, how far its lines advance in one period. Empty unless all known lines agree.
std::map<int32_t, int64_t> AdvancesOver(const std::vector<Origin>& origins, size_t period) {
  std::map<int32_t, int64_t> advances;
  int support = 0;
  for (size_t i = period; i < origins.size(); ++i) {
    const Origin before = origins[i - period];
    if (!before.known() || before.holder != origins[i].holder) continue;
    const int64_t advance = origins[i].line - before.line;
    if (advances.try_emplace(before.holder, advance).first->second != advance) return {};
    ++support;
  }
  // One pair has an advance whatever the order is.
  if (support < 2) advances.clear();
  return advances;
}

class Chooser {
 public:
  Chooser(const std::vector<Printed>& seekers, const PrintIndex& index)
      : seekers_(seekers),
        index_(index),
        holders_(index.holders()),
        choices_(seekers.size()),
        homes_(seekers.size()),
        repeats_(seekers.size()),
        claimed_(holders_.size()) {
    for (const Printed& holder : holders_) used_.emplace_back(holder.prints.size());
    for (size_t i = 0; i < seekers.size(); ++i) kinds_[seekers[i].kind].push_back(i);
  }

  std::vector<Choice> Run() && {
    std::vector<size_t> unclear;
    for (size_t seeker = 0; seeker < seekers_.size(); ++seeker) {
      if (!TakeUniqueLines(seeker)) unclear.push_back(seeker);
    }
    for (const bool only_unique : {true, false}) {
      for (const size_t seeker : unclear) ContinuePeriod(seeker);
      for (const size_t seeker : unclear) FollowKind(seeker);
      for (const size_t seeker : unclear) TakeNearest(seeker, only_unique);
    }
    return std::move(choices_);
  }

 private:
  using Origins = std::span<const Origin>;

  void Take(size_t seeker, size_t line, Origin origin) {
    choices_[seeker].origins[line] = origin;
    used_[origin.holder][origin.line] = true;
    homes_[seeker].insert(origin.holder);
  }

  bool IsUsed(Origin origin) const { return used_[origin.holder][origin.line]; }

  bool Has(int32_t holder, int64_t line, uint64_t print) const {
    return holder >= 0 && line >= 0 && line < std::ssize(holders_[holder].prints) &&
           holders_[holder].prints[line] == print;
  }

  // Returns whether that leaves nothing to choose.
  bool TakeUniqueLines(size_t seeker) {
    ThrowIfInterrupted();
    const std::vector<uint64_t>& prints = seekers_[seeker].prints;
    choices_[seeker].origins.resize(prints.size());
    bool is_clear = true;
    for (size_t line = 0; line < prints.size(); ++line) {
      const Origins found = index_.Find(prints[line]);
      if (found.size() == 1 && prints[line] != 0) {
        if (IsUsed(found[0])) repeats_[seeker] = true;
        Take(seeker, line, found[0]);
      } else if (!found.empty()) {
        is_clear = false;
      }
    }
    choices_[seeker].sure_holders.assign(homes_[seeker].begin(), homes_[seeker].end());
    for (const int32_t holder : homes_[seeker]) claimed_[holder] = true;
    return is_clear;
  }

  void ContinuePeriod(size_t seeker) {
    const std::vector<Origin>& origins = choices_[seeker].origins;
    const int64_t count = std::ssize(origins);
    for (int64_t period = 1; period <= count / 2 && !homes_[seeker].empty(); ++period) {
      if (count % period != 0) continue;
      const std::map<int32_t, int64_t> advances = AdvancesOver(origins, period);
      for (int64_t first = 0; first < period && !advances.empty(); ++first) {
        Extrapolate(seeker, first, period, advances);
        Extrapolate(seeker, count - 1 - first, -period, advances);
      }
      if (std::ranges::all_of(origins, &Origin::known)) return;
    }
  }

  // Walks the lines that are `step` apart, and carries the last known origin along.
  void Extrapolate(size_t seeker, int64_t first, int64_t step,
                   const std::map<int32_t, int64_t>& advances) {
    const std::vector<Origin>& origins = choices_[seeker].origins;
    int64_t known = -1;
    for (int64_t at = first; at >= 0 && at < std::ssize(origins); at += step) {
      if (origins[at].known()) known = at;
      if (known < 0 || known == at || !advances.contains(origins[known].holder)) continue;
      const int32_t holder = origins[known].holder;
      const int64_t advance = advances.at(holder);
      const int64_t line = origins[known].line + (at - known) / std::abs(step) * advance;
      if (Has(holder, line, seekers_[seeker].prints[at]) &&
          (repeats_[seeker] || !used_[holder][line]))
        Take(seeker, at, {holder, static_cast<int32_t>(line)});
    }
  }

  // Takes the line that most tensors of its kind have in the same place.
  void FollowKind(size_t seeker) {
    constexpr size_t kVotersMax = 16;
    const std::vector<size_t>& kind = kinds_.at(seekers_[seeker].kind);
    std::multimap<uint64_t, int32_t> homes;
    for (const int32_t home : homes_[seeker]) homes.emplace(holders_[home].kind, home);
    const std::vector<Origin>& origins = choices_[seeker].origins;
    for (size_t line = 0; line < origins.size() && kind.size() > 1; ++line) {
      if (origins[line].known()) continue;
      std::map<Origin, int> votes;
      for (const size_t voter : std::span(kind).first(std::min(kind.size(), kVotersMax))) {
        const std::vector<Origin>& theirs = choices_[voter].origins;
        if (theirs.size() != origins.size() || !theirs[line].known()) continue;
        const uint64_t holder_kind = holders_[theirs[line].holder].kind;
        if (homes.count(holder_kind) != 1) continue;
        const Origin same = {homes.find(holder_kind)->second, theirs[line].line};
        if (Has(same.holder, same.line, seekers_[seeker].prints[line]) &&
            (repeats_[seeker] || !IsUsed(same)))
          ++votes[same];
      }
      if (votes.empty()) continue;
      const auto most = std::ranges::max_element(votes, {}, [](auto& one) { return one.second; });
      Take(seeker, line, most->first);
    }
  }

  static Origins Within(Origins found, int32_t holder) {
    return EqualSpan(found, holder, &Origin::holder);
  }

  // A line never becomes unused again, so each search goes on where the last one of its sort ended.
  Origin FirstUnused(Origins found, bool of_unclaimed) {
    if (found.empty()) return {};
    size_t first = 0;
    size_t& at = found.size() > 8 ? cursors_[{found.data(), found.size(), of_unclaimed}] : first;
    while (at < found.size() && (IsUsed(found[at]) || (of_unclaimed && claimed_[found[at].holder])))
      ++at;
    return at < found.size() ? found[at] : Origin{};
  }

  Origin Nearest(size_t seeker, uint64_t print, Origins found, Origin before) {
    const Origin next = {before.holder, before.line + 1};
    const bool continues = Has(next.holder, next.line, print);
    if (continues && (repeats_[seeker] || !IsUsed(next))) return next;
    if (const Origin own = FirstUnused(Within(found, before.holder), false); own.known())
      return own;
    Origin repeat;
    for (const int32_t home : homes_[seeker]) {
      const Origins there = Within(found, home);
      if (const Origin own = FirstUnused(there, false); own.known()) return own;
      if (!there.empty() && (!repeat.known() || home == before.holder)) repeat = there.front();
    }
    if (print == 0) return {};
    if (const Origin spare = FirstUnused(found, true); spare.known()) return spare;
    if (continues) return next;
    if (Has(before.holder, before.line, print)) return before;
    if (repeat.known()) return repeat;
    const Origin any = FirstUnused(found, false);
    return any.known() ? any : found.front();
  }

  // With `only_unique`, it chooses among holders, and not among the lines of one.
  void TakeNearest(size_t seeker, bool only_unique) {
    ThrowIfInterrupted();
    const std::vector<Origin>& origins = choices_[seeker].origins;
    Origin before;
    // Lines before the first known one are taken to lead up to it.
    if (const auto first = std::ranges::find_if(origins, &Origin::known); first != origins.end())
      before = {first->holder, static_cast<int32_t>(first->line - (first - origins.begin()) - 1)};
    for (size_t line = 0; line < origins.size(); ++line) {
      const uint64_t print = seekers_[seeker].prints[line];
      const Origins found = origins[line].known() ? Origins() : index_.Find(print);
      if (!found.empty() && (print != 0 || !only_unique)) {
        const Origin origin = Nearest(seeker, print, found, before);
        if (origin.known() && (!only_unique || Within(found, origin.holder).size() == 1))
          Take(seeker, line, origin);
      }
      if (origins[line].known()) {
        before = origins[line];
      } else if (print != 0 || only_unique) {
        ++before.line;
      }
    }
  }

  const std::vector<Printed>& seekers_;
  const PrintIndex& index_;
  const std::vector<Printed>& holders_;
  std::vector<Choice> choices_;
  // For each seeker, the holders that it has lines of.
  std::vector<std::set<int32_t>> homes_;
  // For each seeker, whether it takes lines that are used already, as copied heads do.
  std::vector<bool> repeats_;
  // For each holder, whether it is some seeker's for sure.
  std::vector<bool> claimed_;
  std::vector<std::vector<bool>> used_;
  std::unordered_map<uint64_t, std::vector<size_t>> kinds_;
  std::map<std::tuple<const Origin*, size_t, bool>, size_t> cursors_;
};

}  // namespace

PrintIndex::PrintIndex(const std::vector<Printed>& holders) : holders_(holders) {
  size_t total = 0;
  for (const Printed& holder : holders) total += holder.prints.size();
  if (total > UINT32_MAX) throw Unavailable("EXPECTED has too many rows; --include takes a part");
  const int bits = std::max<int>(1, std::bit_width(total));
  shift_ = 64 - bits;
  starts_.resize((size_t{1} << bits) + 2);
  for (const Printed& holder : holders) {
    for (const uint64_t print : holder.prints) ++starts_[BucketOf(print) + 2];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  origins_.resize(total);
  for (int32_t holder = 0; holder < std::ssize(holders); ++holder) {
    for (int32_t line = 0; line < std::ssize(holders[holder].prints); ++line)
      origins_[starts_[BucketOf(holders[holder].prints[line]) + 1]++] = {holder, line};
  }
  for (size_t bucket = 0; bucket + 2 < starts_.size(); ++bucket) {
    if (starts_[bucket + 1] - starts_[bucket] < 2) continue;
    std::ranges::sort(origins_.begin() + starts_[bucket], origins_.begin() + starts_[bucket + 1],
                      {}, [&](Origin origin) { return std::pair(PrintOf(origin), origin); });
  }
}

size_t PrintIndex::BucketOf(uint64_t print) const { return print * 0x9E3779B97F4A7C15 >> shift_; }

std::span<const Origin> PrintIndex::Find(uint64_t print) const {
  const size_t bucket = BucketOf(print);
  return EqualSpan(
      std::span(origins_).subspan(starts_[bucket], starts_[bucket + 1] - starts_[bucket]), print,
      [&](Origin origin) { return PrintOf(origin); });
}

std::vector<Choice> Choose(const std::vector<Printed>& seekers, const PrintIndex& index) {
  return Chooser(seekers, index).Run();
}

}  // namespace shardcheck::rearranged
