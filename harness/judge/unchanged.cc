#include "harness/judge/unchanged.h"

#include "harness/core/base/text.h"
#include "harness/protocol/names.h"

namespace shardcheck {
namespace {

constexpr size_t kChangesShownMax = 4;

std::string DescribeHolding(const Holding& holding) {
  if (holding.role == Role::kObject) return holding.text;
  return fmt::format("{} of {} {}", Describe(holding.layout), Info(holding.dtype).name,
                     Describe(holding.shape));
}

std::optional<std::string> DescribeChange(const Holding* was, const Holding* now, bool exact) {
  if (now == nullptr) return "is gone";
  if (was == nullptr) return "is new: " + DescribeHolding(*now);
  if (DescribeHolding(*was) != DescribeHolding(*now)) {
    return fmt::format("was {}, and is now {}", DescribeHolding(*was), DescribeHolding(*now));
  }
  if (was->meta != now->meta) return now->meta ? "has lost its values" : "was on the meta device";
  if (!exact || !was->local || !now->local || SameBytes(*was->local, *now->local))
    return std::nullopt;
  if (was->local->size() != now->local->size()) {
    return fmt::format("had a local shape of {}, and now has {}", Describe(was->local_shape),
                       Describe(now->local_shape));
  }
  int64_t i = 0;
  while (was->local->Elements(i) == now->local->Elements(i)) ++i;
  return fmt::format("held {} at local index {}, and now holds {}", DescribeElement(*was->local, i),
                     i, DescribeElement(*now->local, i));
}

}  // namespace

std::optional<Finding> CompareWithEarlier(const std::vector<Sighting>& sightings,
                                          const std::string& what,
                                          const std::set<std::string>& inexact) {
  Finding finding;
  Names sentences;
  for (const auto& [rank, report, before] : sightings) {
    if (before == nullptr) continue;
    Names keys;
    for (const Holding& was : before->holdings()) keys.push_back(was.key);
    for (const Holding& now : report->holdings()) {
      if (before->Find(now.key) == nullptr) keys.push_back(now.key);
    }
    for (const std::string& key : keys) {
      const auto change =
          DescribeChange(before->Find(key), report->Find(key), !inexact.contains(key));
      if (!change) continue;
      if (finding.ranks.empty() || finding.ranks.back() != rank) finding.ranks.push_back(rank);
      if (Contains(finding.keys, key)) continue;
      finding.keys.push_back(key);
      if (finding.keys.size() > kChangesShownMax) continue;
      finding.lines.push_back({key, fmt::format("in {} on {}, {}", what, Who({rank}), *change)});
      sentences.push_back(key + ": " + finding.lines.back().text);
    }
  }
  finding.message = Join(sentences, "\n");
  return finding.ranks.empty() ? std::nullopt : std::optional(finding);
}

}  // namespace shardcheck
