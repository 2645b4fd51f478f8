#include "harness/judge/unchanged.h"

namespace shardcheck {
namespace {

bool IsRelaid(const Changed& change) {
  return change.was && change.now && change.was->layout != change.now->layout;
}

}  // namespace

std::optional<Changed> FindChange(const Sighting& sighting, const std::string& key, bool exact) {
  const Holding* was = sighting.before->Find(key);
  const Holding* now = sighting.report->Find(key);
  Changed change = {sighting.rank, key};
  if (was != nullptr && now != nullptr && AreOfOneForm(*was, *now) && was->meta == now->meta) {
    if (!exact || !was->local || !now->local || SameBytes(*was->local, *now->local))
      return std::nullopt;
    if (was->local->size() == now->local->size()) {
      int64_t& i = change.local_index = 0;
      while (was->local->Elements(i) == now->local->Elements(i)) ++i;
      change.elements = {{was->dtype, {}, was->local->Block(i, 1)},
                         {now->dtype, {}, now->local->Block(i, 1)}};
    }
  }
  if (was != nullptr) change.was = WithoutValues(*was);
  if (now != nullptr) change.now = WithoutValues(*now);
  return change;
}

std::optional<Finding> CompareWithEarlier(const std::vector<Sighting>& sightings,
                                          const std::string& what,
                                          const std::set<std::string>& inexact) {
  Finding finding = {.code = Code::kRestoreChangedValues, .what = what};
  for (const Sighting& sighting : sightings) {
    if (sighting.before == nullptr) continue;
    Names keys;
    for (const Holding& was : sighting.before->holdings()) keys.push_back(was.key);
    for (const Holding& now : sighting.report->holdings()) {
      if (sighting.before->Find(now.key) == nullptr) keys.push_back(now.key);
    }
    for (const std::string& key : keys) {
      const std::optional<Changed> change = FindChange(sighting, key, !inexact.contains(key));
      if (!change) continue;
      if (finding.keys.empty() && IsRelaid(*change)) finding.code = Code::kRestoreChangedLayout;
      if (finding.ranks.empty() || finding.ranks.back() != sighting.rank)
        finding.ranks.push_back(sighting.rank);
      if (Contains(finding.keys, key)) continue;
      finding.keys.push_back(key);
      if (finding.keys.size() <= kKeysDetailedMax) finding.details.emplace_back(*change);
    }
  }
  return finding.ranks.empty() ? std::nullopt : std::optional(finding);
}

}  // namespace shardcheck
