#include "harness/search/hunt/cause.h"

#include <algorithm>

namespace shardcheck {
namespace {

// A cause that shows on one route under this many recipes is expected under all, and conversely.
constexpr int kShowingsForAnalogy = 3;

std::optional<KnownBug> ListedBug(const std::vector<KnownBug>& known, const Failure& failure,
                                  bool fixed = false) {
  for (const KnownBug& bug : known) {
    if (bug.fixed != fixed) continue;
    for (const Symptom& symptom : bug.symptoms) {
      if (symptom.Matches(failure.finding(), failure.features)) return bug;
    }
  }
  return std::nullopt;
}

}  // namespace

Cause::Cause(Failure failure)
    : failure_(std::move(failure)),
      gist_(Gist(failure_.finding())),
      needs_{NeedsOf(failure_.smallest)},
      properties_{failure_.smallest.property},
      shown_{{failure_.smallest.shard, failure_.smallest.route}},
      world_min_(failure_.smallest.world) {}

bool Cause::HasWhatItNeeds(const Case& test_case) const {
  const Features traits = Traits(test_case);
  return std::any_of(needs_.begin(), needs_.end(),
                     [&](const Features& needs) { return HasAll(traits, needs); });
}

bool Cause::MayExplain(const Case& test_case, const Finding& finding) const {
  return Gist(finding) == gist_ && HasWhatItNeeds(test_case);
}

bool Cause::HasShownWith(const Case& test_case) const {
  return shown_.contains({test_case.shard, test_case.route});
}

void Cause::Absorb(const Case& test_case) {
  ++failure_.hits;
  world_min_ = std::min(world_min_, test_case.world);
  properties_.insert(test_case.property);
  shown_.emplace(test_case.shard, test_case.route);
  const Case& own = failure_.smallest;
  if (test_case.property != own.property)
    failure_.also_with.insert("property=" + test_case.property);
  if (test_case.shard != own.shard) failure_.also_with.insert("shard=" + test_case.shard);
  if (test_case.route != own.route) failure_.also_with.insert("route=" + test_case.route);
}

bool Cause::AbsorbVariant(const Case& smallest, const Finding& finding) {
  const Features needs = NeedsOf(smallest);
  const bool same_route = smallest.route == failure_.smallest.route;
  if (Gist(finding) != gist_ || ChoicesIn(needs) != ChoicesIn(needs_.front()) ||
      !(HasShownWith(smallest) || (same_route && !needs.empty()))) {
    return false;
  }
  for (const std::string& trait : needs) {
    if (!needs_.front().contains(trait)) failure_.also_with.insert(trait);
  }
  needs_.push_back(needs);
  Absorb(smallest);
  return true;
}

bool Cause::AbsorbCause(const Cause& other) {
  const Failure& theirs = other.failure_;
  if (MayExplain(theirs.smallest, theirs.finding()) && HasShownWith(theirs.smallest)) {
    Absorb(theirs.smallest);
  } else if (!AbsorbVariant(theirs.smallest, theirs.finding())) {
    return false;
  }
  failure_.hits += theirs.hits - 1;
  failure_.also_with.insert(theirs.also_with.begin(), theirs.also_with.end());
  failure_.found_after_seconds = std::min(failure_.found_after_seconds, theirs.found_after_seconds);
  Keep(theirs);
  variants_.insert(variants_.end(), other.variants_.begin(), other.variants_.end());
  return true;
}

Failure Cause::Reported(const std::vector<KnownBug>& known) const {
  Failure reported = failure_;
  reported.known = ListedBug(known, failure_);
  const auto unlisted = std::find_if(variants_.begin(), variants_.end(),
                                     [&](const Failure& one) { return !ListedBug(known, one); });
  if (reported.known && unlisted != variants_.end()) {
    reported = *unlisted;
    reported.hits = 1;
    reported.also_with.clear();
  }
  if (const auto returned = ListedBug(known, reported, true); returned && !reported.known)
    reported.cause = DescribeReturn(*returned);
  return reported;
}

std::vector<Failure> Cause::WithOtherValues() const {
  std::set<Features> seen = {needs_.front()};
  std::vector<Failure> others;
  for (const Failure& variant : variants_) {
    if (seen.insert(NeedsOf(variant.smallest)).second) others.push_back(variant);
  }
  return others;
}

bool Cause::Foretells(const Case& test_case) const {
  if (misses_ > 2 * failure_.hits || test_case.world < world_min_ ||
      !properties_.contains(test_case.property))
    return false;
  int recipes = 0;
  int routes = 0;
  for (const auto& [shard, route] : shown_) {
    recipes += route == test_case.route ? 1 : 0;
    routes += shard == test_case.shard ? 1 : 0;
  }
  const bool by_analogy = std::max(recipes, routes) >= kShowingsForAnalogy &&
                          !cleared_.contains({test_case.shard, test_case.route});
  return (HasShownWith(test_case) || by_analogy) && HasWhatItNeeds(test_case);
}

void Cause::NoteMiss(const Case& test_case) {
  if (HasShownWith(test_case)) {
    ++misses_;
  } else {
    cleared_.emplace(test_case.shard, test_case.route);
  }
}

}  // namespace shardcheck
