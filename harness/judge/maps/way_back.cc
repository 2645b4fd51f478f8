#include "harness/judge/maps/way_back.h"

#include <algorithm>
#include <cmath>

#include "harness/core/base/text.h"
#include "harness/judge/tensors.h"

namespace shardcheck {
namespace {

// What a source has been through in the destination.
struct Journey {
  DType narrowest;
  bool only_moved = true;
  double shift = 0;
};

Journey JourneyOf(const TraceMap& map, int source) {
  Journey journey = {map.sources[source].dtype, !map.sources[source].rest_is_used};
  const auto note = [&](DType dtype) {
    const auto digits = [](DType one) {
      return Info(one).family < Family::kFloat ? 8 * Info(one).size_bytes - 3
                                               : Info(one).mantissa_bits;
    };
    if (digits(dtype) < digits(journey.narrowest)) journey.narrowest = dtype;
  };
  map.ForEachPatchOf(source, [&](const MappedTensor& tensor, const Patch& patch) {
    note(patch.from.fate == Fate::kRounded ? DType::kBFloat16 : tensor.held.dtype);
    journey.only_moved &= patch.from.fate == Fate::kCopied;
    journey.shift = std::max(journey.shift, std::abs(patch.from.shift / patch.from.scale));
  });
  for (const MappedTensor& tensor : map.tensors) {
    if (!journey.only_moved && std::ranges::count(tensor.depends_on, source) > 0)
      note(tensor.held.dtype);
  }
  return journey;
}

// A few roundings of values that are below 2.
Tolerance ToleranceAfter(const Journey& journey) {
  const DTypeInfo& info = Info(journey.narrowest);
  if (info.family < Family::kFloat) return {0, 1.0 / 16};
  return {0, std::ldexp(info.size_bytes == 1 ? 1 : 4, -std::min(info.mantissa_bits, 20)) *
                 (2 + journey.shift)};
}

}  // namespace

Verdict JudgeWayBack(const TraceMap& map, const State& sent, const Report& saved,
                     const Names& drops, const std::vector<ToleranceRule>& rules) {
  std::map<std::string, const Tensor*> values;
  for (const NamedTensor& entry : sent) values[entry.key] = &entry.tensor;
  std::vector<Holding> wanted;
  Tolerances tolerances;
  Verdict unseen;
  Names skipped = drops;
  for (int index = 0; index < std::ssize(map.sources); ++index) {
    const SourceTensor& source = map.sources[index];
    Names keys = source.tied;
    keys.insert(keys.begin(), source.key);
    std::erase_if(keys, [&](const std::string& key) { return MatchesAny(drops, key); });
    const auto is_absent = [&](const std::string& key) { return saved.Find(key) == nullptr; };
    if (!std::ranges::all_of(keys, is_absent)) std::erase_if(keys, is_absent);
    const Journey journey = JourneyOf(map, index);
    // Quantising again may choose other scales.
    const bool is_requantized = !journey.only_moved && (source.scales >= 0 || map.IsScales(index));
    for (const std::string& key : keys) {
      if (is_requantized && !is_absent(key)) {
        skipped.push_back(key);
        unseen.notes.insert("what a save quantises again is compared only by its keys");
        continue;
      }
      Tensor tensor = *values.at(key);
      if (journey.only_moved) tensor = Cast(Cast(tensor, journey.narrowest), source.dtype);
      // A save may keep the dtype that the load cast to.
      const Holding* held = saved.Find(key);
      if (held != nullptr && held->dtype != source.dtype && map.holders[index].size() > 0 &&
          map.tensors[map.holders[index][0]].held.dtype == held->dtype && journey.only_moved)
        tensor = Cast(tensor, held->dtype);
      wanted.push_back(HoldWhole(key, tensor));
      tolerances[key] = MatchTolerance(rules, key, source.dtype)
                            .value_or(journey.only_moved ? Tolerance() : ToleranceAfter(journey));
    }
  }
  const Report expected(std::move(wanted));
  const Report actual = saved.Without(skipped);
  Verdict verdict = JudgeTensors({.report = expected,
                                  .tolerances = tolerances,
                                  .step = "save",
                                  .what = "what the save returns",
                                  .whole = true,
                                  .computed = true},
                                 {{0, &actual}});
  if (expected.holdings().empty() && !verdict.found()) return unseen;
  verdict.finding.site = verdict.finding.what;
  verdict.notes.merge(unseen.notes);
  return verdict;
}

}  // namespace shardcheck
