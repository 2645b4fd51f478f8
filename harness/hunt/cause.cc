#include "harness/hunt/cause.h"

#include <algorithm>

namespace shardcheck {
namespace {

Features SettingsOf(const Case& test_case, bool with_property) {
  Features settings = {"shard=" + test_case.shard, "route=" + test_case.route};
  if (with_property) settings.insert("property=" + test_case.property);
  return settings;
}

Features NeedsOf(const Case& smallest) {
  Features needs = Traits(smallest);
  // These say only which tensor or world was taken, and any other may do as well.
  std::erase_if(needs, [](const std::string& trait) {
    return trait.starts_with("entry=") || trait.starts_with("saved_world=");
  });
  return needs;
}

// "groups" for "groups=empty_last". A missing, an extra and a misshapen key take different paths.
Features ChoicesIn(const Features& traits) {
  Features choices;
  for (const std::string& trait : traits) {
    const bool apart = trait == "damage=missing" || trait == "damage=extra";
    choices.insert(apart ? trait : trait.substr(0, trait.find('=')));
  }
  return choices;
}

}  // namespace

Cause::Cause(Failure failure)
    : failure_(std::move(failure)),
      gist_(Gist(failure_.finding())),
      needs_{NeedsOf(failure_.smallest)},
      settings_(SettingsOf(failure_.smallest, true)),
      world_min_(failure_.smallest.world) {}

bool Cause::HasWhatItNeeds(const Case& test_case) const {
  const Features traits = Traits(test_case);
  return std::any_of(needs_.begin(), needs_.end(),
                     [&](const Features& needs) { return HasAll(traits, needs); });
}

bool Cause::AbsorbVariant(const Case& smallest, const Finding& finding) {
  const Features needs = NeedsOf(smallest);
  if (Gist(finding) != gist_ || ChoicesIn(needs) != ChoicesIn(needs_.front()) ||
      !HasShownWith(smallest, false))
    return false;
  for (const std::string& trait : needs) {
    if (!needs_.front().contains(trait)) failure_.also_with.insert(trait);
  }
  needs_.push_back(needs);
  Absorb(smallest);
  return true;
}

bool Cause::MayExplain(const Case& test_case, const Finding& finding) const {
  return Gist(finding) == gist_ && HasWhatItNeeds(test_case);
}

bool Cause::HasShownWith(const Case& test_case, bool in_property) const {
  return HasAll(settings_, SettingsOf(test_case, in_property));
}

void Cause::Absorb(const Case& test_case) {
  ++failure_.hits;
  world_min_ = std::min(world_min_, test_case.world);
  for (const std::string& setting : SettingsOf(test_case, true)) {
    if (settings_.insert(setting).second) failure_.also_with.insert(setting);
  }
}

bool Cause::Foretells(const Case& test_case) const {
  return passes_ <= 2 * failure_.hits && test_case.world >= world_min_ &&
         HasShownWith(test_case, true) && HasWhatItNeeds(test_case);
}

}  // namespace shardcheck
