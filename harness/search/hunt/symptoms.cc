#include "harness/search/hunt/symptoms.h"

#include <algorithm>

#include "harness/search/hunt/traits.h"

namespace shardcheck {
namespace {

// What a shrunk case could not do without, less what only decides how the fault shows.
Features TriggerOf(const Failure& failure, const Subject& subject) {
  const Case& smallest = failure.smallest;
  Features trigger = ChoicesIn(NeedsOf(smallest));
  std::erase_if(trigger, [](const std::string& word) {
    return Contains({"lenient", "with_optimizer", "units"}, word) || word.starts_with("damage");
  });
  if (trigger.erase("shared_module") > 0) trigger.insert("tie");
  if (smallest.shard != subject.shards.front())
    trigger.emplace(IsFsdp1(smallest.shard) ? "fsdp1" : smallest.shard);
  return trigger;
}

bool IsOfOptimizer(const Failure& failure) {
  const std::string& step = failure.finding().step;
  return step.ends_with("optimizer") || step == "update" || kWithOptimizer.IsOn(failure.smallest);
}

// A missing, an extra and a misshapen key take different paths.
bool HaveOtherDamage(const Case& a, const Case& b) {
  const auto damage = [](const Case& one) {
    Features choices = ChoicesIn(NeedsOf(one));
    std::erase_if(choices, [](const std::string& word) { return !word.starts_with("damage"); });
    return choices;
  };
  return !damage(a).empty() && !damage(b).empty() && damage(a) != damage(b);
}

// From 0, if nothing says that two failures are one bug, to 3.
int Kinship(const Failure& plainer, const Failure& other, const Subject& subject) {
  const Features needed = TriggerOf(plainer, subject);
  const Features has = TriggerOf(other, subject);
  if (!HasAll(has, needed) || plainer.cause != other.cause ||
      HaveOtherDamage(plainer.smallest, other.smallest))
    return 0;
  // One line of load_state_dict raises for many bugs, so an error's place is not enough by itself.
  const bool same_place = Gist(plainer.finding()) == Gist(other.finding());
  if (same_place && (!needed.empty() || has.empty() || !other.finding().CutsCaseShort())) return 3;
  if (needed.empty()) return 0;
  // A model's keys are its optimizer's too.
  const bool same_call = IsOfOptimizer(plainer) == IsOfOptimizer(other);
  if (has == needed) return same_call || plainer.kind() == Kind::kKeys ? 2 : 0;
  const bool same_step = plainer.finding().step == other.finding().step;
  return same_step && plainer.smallest.shard == other.smallest.shard ? 1 : 0;
}

}  // namespace

std::vector<Failure> GroupSymptoms(std::vector<Failure> failures, const Subject& subject) {
  std::ranges::stable_sort(failures, {}, [&](const Failure& failure) {
    return std::pair(TriggerOf(failure, subject).size(), Traits(failure.smallest).size());
  });
  std::vector<Failure> groups;
  for (Failure& failure : failures) {
    const auto kinship = [&](const Failure& plainer) { return Kinship(plainer, failure, subject); };
    const auto group = std::ranges::max_element(groups, {}, kinship);
    if (group == groups.end() || kinship(*group) == 0) {
      groups.push_back(std::move(failure));
      continue;
    }
    std::vector<Failure> others = std::exchange(failure.other_symptoms, {});
    group->other_symptoms.push_back(std::move(failure));
    std::ranges::move(others, std::back_inserter(group->other_symptoms));
  }
  return groups;
}

}  // namespace shardcheck
