#include "properties/trainers/explain.h"

#include <algorithm>

#include "harness/judge/unchanged.h"

namespace shardcheck {
namespace {

constexpr const char* kStateReport = "state";
constexpr int kExperimentsMax = 32;

using Suspects = std::vector<Changed>;

struct Differences {
  // None is inside another. Flags and names, which a load may well set, come last.
  Suspects suspects;
  // The first two parts of each one's path, such as "trainer.optimizer".
  std::map<std::string, std::string> owners;
};

// What differs between `straight` and `departed`, but not between `straight` and `again`, as a
// clock does.
Differences FindDifferences(const Evidence& straight, const Evidence& again,
                            const Evidence& departed) {
  Differences found;
  std::set<std::string> flags;
  for (const Sighting& expected : Sightings(straight, kStateReport)) {
    const Report* actual = departed.ranks.at(expected.rank).Find(kStateReport);
    const Report* repeated = again.ranks.at(expected.rank).Find(kStateReport);
    if (actual == nullptr || repeated == nullptr) continue;
    const auto parents =
        expected.report->facts().at("parents").get<std::map<std::string, std::string>>();
    flags.merge(expected.report->facts().at("flags").get<std::set<std::string>>());
    std::set<std::string> covered;
    for (const Holding& holding : expected.report->holdings()) {
      const std::string& key = holding.key;
      if (covered.contains(parents.at(key))) {
        covered.insert(key);
        continue;
      }
      const std::optional<Changed> change =
          FindChange({expected.rank, actual, expected.report}, key);
      if (!change || FindChange({expected.rank, repeated, expected.report}, key)) continue;
      covered.insert(key);
      std::string owner = key;
      while (parents.contains(parents.at(owner)) && !parents.at(parents.at(owner)).empty())
        owner = parents.at(owner);
      if (found.owners.emplace(key, owner).second) found.suspects.push_back(*change);
    }
  }
  std::stable_partition(found.suspects.begin(), found.suspects.end(),
                        [&](const Changed& one) { return !flags.contains(one.key); });
  return found;
}

Json PathsOf(const Suspects& suspects) {
  Json paths = Json::array();
  for (const Changed& suspect : suspects) paths.push_back(suspect.key);
  return paths;
}

// Leaves out ever shorter runs of the suspects that `mends` does not need.
Suspects Narrow(Suspects needed, const std::function<bool(const Suspects&)>& mends) {
  for (int64_t run = (std::ssize(needed) + 1) / 2; run > 0; run = run == 1 ? 0 : (run + 1) / 2) {
    for (int64_t at = 0; at < std::ssize(needed);) {
      Suspects fewer = needed;
      fewer.erase(fewer.begin() + at, fewer.begin() + std::min(at + run, std::ssize(fewer)));
      if (!fewer.empty() && mends(fewer)) {
        needed = std::move(fewer);
      } else {
        at += run;
      }
    }
  }
  return needed;
}

}  // namespace

void ExplainDeparture(TrainerRuns& runs, std::vector<Leg> legs, int step, Ordeal& ordeal) {
  const int world = runs.test_case().world;
  const auto run_with = [&](const Step& extra) {
    legs.back().also = {{step, {extra}}};
    runs.Clear();
    Evidence evidence;
    for (const Leg& leg : legs) evidence = runs.Run(leg);
    return evidence;
  };
  const Step observe = {Op::kObserveState, {{"name", kStateReport}}};
  const Evidence departed = run_with(observe);
  const Differences found =
      FindDifferences(runs.RunStraight(world, step, {{step, {observe}}}),
                      runs.RunStraight(world, step, {{step, {observe}}}, 1), departed);
  ordeal.state = found.suspects;
  if (found.suspects.empty()) return;

  const auto carry = [&](Op op, const Suspects& suspects) {
    return Step{op, {{"folder", runs.scratch().string()}, {"paths", PathsOf(suspects)}}};
  };
  runs.RunStraight(world, step, {{step, {carry(Op::kKeepState, found.suspects)}}});
  int experiments = 0;
  const auto mends = [&](const Suspects& suspects) {
    if (++experiments > kExperimentsMax) return false;
    const Evidence evidence = run_with(carry(Op::kPutBack, suspects));
    return runs.Judge(legs.back(), evidence, {}).agrees();
  };
  const auto owner_of = [&](const Changed& suspect) { return found.owners.at(suspect.key); };
  // One owner's state is the usual cause, and state that a load sets on purpose may spoil the rest.
  std::set<std::string> tried;
  Suspects needed;
  for (const Changed& first : found.suspects) {
    if (!needed.empty() || 4 * experiments >= kExperimentsMax) break;
    if (!tried.insert(owner_of(first)).second) continue;
    Suspects owned = found.suspects;
    std::erase_if(owned, [&](const Changed& other) { return owner_of(other) != owner_of(first); });
    if (mends(owned)) needed = owned;
  }
  if (needed.empty() && tried.size() > 1 && mends(found.suspects)) needed = found.suspects;
  if (needed.empty()) return;
  needed = Narrow(needed, mends);
  // A race may have ended well by luck.
  experiments = 0;
  ordeal.confirmed = !mends({}) && mends(needed) && !mends({}) && mends(needed);
  if (ordeal.confirmed) ordeal.state = needed;
}

}  // namespace shardcheck
