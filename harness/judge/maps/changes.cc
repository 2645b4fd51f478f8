#include "harness/judge/maps/changes.h"

#include <algorithm>
#include <cmath>

#include "harness/trace/rules.h"

namespace shardcheck {
namespace {

std::vector<Patch> ChangedElements(const MappedTensor& tensor, const Holding* was,
                                   const Holding* now, const std::optional<Tolerance>& allowed) {
  if (was == nullptr || !was->local || tensor.size() == 0) return {};
  if (now == nullptr || !now->local || now->dtype != was->dtype ||
      now->local_shape != was->local_shape)
    return {{{}, {{0, 0}, {{tensor.size(), {1, 0}}}}}};
  const Tensor& before = *was->local;
  const Tensor& after = *now->local;
  if (SameBytes(before, after)) return {};
  std::vector<bool> owed(tensor.size());
  for (const Patch& patch : tensor.patches) {
    if (patch.from.fate <= Fate::kZero)
      ForEachPair(patch.where, [&](int64_t position, int64_t) { owed[position] = true; });
  }
  PatchFolder folder(tensor.held.local_shape);
  const auto is_close = [&](int64_t i) {
    return allowed && std::abs(after.At(i) - before.At(i)) <=
                          allowed->atol + allowed->rtol * std::abs(before.At(i));
  };
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (owed[i] && before.Elements(i) != after.Elements(i) && !is_close(i)) folder.Add(i, {}, 0);
  }
  return std::move(folder).Finish();
}

// What differs between two sets of reports on one destination.
struct Changes {
  Changes(const TraceMap& map, const RankReports& first, const RankReports& second,
          const std::vector<ToleranceRule>& rules) {
    for (const MappedTensor& tensor : map.tensors) {
      const std::string& key = tensor.held.key;
      const std::vector<Patch> changed =
          ChangedElements(tensor, first[tensor.rank].Find(key), second[tensor.rank].Find(key),
                          MatchTolerance(rules, key, tensor.held.dtype));
      for (const Patch& patch : changed)
        parts.push_back({tensor.rank, key, tensor.held.local_shape, patch.where});
      if (changed.empty()) continue;
      shown.push_back(&tensor);
      landings.push_back({tensor.rank, {key, tensor.held.local_shape, changed[0].where.base[0]}});
    }
  }

  std::optional<Finding> ToFinding(const TraceMap& map, Code code) const {
    if (parts.empty()) return std::nullopt;
    return MapFinding(code, map, shown,
                      {.parts = DescribeParts(parts, map.world), .landings = landings});
  }

  std::vector<TensorPart> parts;
  std::vector<const MappedTensor*> shown;
  std::vector<Landing> landings;
};

bool AgreeIn(const TensorPart& part, const RankReports& one, const RankReports& other) {
  const Holding* a = one[part.rank].Find(part.key);
  const Holding* b = other[part.rank].Find(part.key);
  if (a == nullptr || b == nullptr || !a->local || !b->local || a->dtype != b->dtype ||
      a->local_shape != part.shape || b->local_shape != part.shape)
    return false;
  bool agree = true;
  ForEachPair(part.where, [&](int64_t position, int64_t /*index*/) {
    agree = agree && a->local->Elements(position) == b->local->Elements(position);
  });
  return agree;
}

// The patches, with sources by key. A cast may round a factor differently from one machine to the
// next.
auto Comparable(const TraceMap& map, const MappedTensor& tensor) {
  std::vector<std::tuple<Fate, std::string, std::string, Coordinates, std::vector<Lattice::Axis>>>
      parts;
  for (const auto& [from, where] : tensor.patches) {
    parts.emplace_back(from.fate, from.placed() ? map.sources[from.source].key : "",
                       fmt::format("{:.4g} {:.4g}", from.scale, from.shift), where.base,
                       where.axes);
  }
  return std::pair(tensor.held.local_shape, parts);
}

// A position at which the two hold different things, or else 0.
int64_t FirstChange(const TraceMap& recorded, const MappedTensor& was, const TraceMap& map,
                    const MappedTensor* now) {
  if (now == nullptr || now->size() != was.size()) return 0;
  const int64_t step = SamplingStep(was);
  const std::vector<Whence> before = was.Origins(step);
  const std::vector<Whence> after = now->Origins(step);
  const auto alike = [&](Whence a, Whence b) {
    return a.source < 0 || (b.source >= 0 && a.index == b.index &&
                            recorded.sources[a.source].key == map.sources[b.source].key);
  };
  const auto changed = std::ranges::mismatch(before, after, alike).in1;
  return changed == before.end() ? 0 : (changed - before.begin()) * step;
}

}  // namespace

std::optional<Finding> CompareLoads(const TraceMap& map, const RankReports& first,
                                    const RankReports& second, Code code) {
  return Changes(map, first, second, {}).ToFinding(map, code);
}

std::optional<Finding> CompareSync(const TraceMap& map, const RankReports& cold,
                                   const RankReports& synced,
                                   const std::vector<RankReports>& earlier,
                                   const std::vector<ToleranceRule>& rules) {
  const Changes changes(map, cold, synced, rules);
  const bool is_stale = std::ranges::any_of(earlier, [&](const RankReports& load) {
    return std::ranges::all_of(changes.parts,
                               [&](const TensorPart& part) { return AgreeIn(part, load, synced); });
  });
  std::optional<Finding> finding =
      changes.ToFinding(map, is_stale ? Code::kStaleAfterSync : Code::kWrongAfterSync);
  if (finding) finding->step = "sync";
  return finding;
}

std::optional<Finding> CompareMaps(const TraceMap& recorded, const TraceMap& map) {
  MapFault fault;
  for (const MappedTensor& was : recorded.tensors) {
    const MappedTensor* now = map.Find(was.rank, was.held.key);
    if (now == nullptr ? !was.IsBlank() : Comparable(recorded, was) != Comparable(map, *now))
      fault.landings.push_back(LandingAt(recorded, was, FirstChange(recorded, was, map, now)));
  }
  for (const MappedTensor& now : map.tensors) {
    if (recorded.Find(now.rank, now.held.key) == nullptr && !now.IsBlank())
      fault.landings.push_back({now.rank, {now.held.key, now.held.local_shape, -1}});
  }
  if (fault.landings.empty()) return std::nullopt;
  Finding finding = MapFinding(Code::kMapChanged, map, {}, std::move(fault));
  const auto has_changed = [&](const MappedTensor& tensor) {
    return Contains(finding.keys, tensor.held.key);
  };
  const Names before = DescribeRules(recorded, has_changed);
  const Names after = DescribeRules(map, has_changed);
  auto& detail = std::get<MapFault>(finding.details.front());
  std::ranges::copy_if(before, std::back_inserter(detail.parts),
                       [&](auto& rule) { return !Contains(after, rule); });
  std::ranges::copy_if(after, std::back_inserter(detail.rules),
                       [&](auto& rule) { return !Contains(before, rule); });
  return finding;
}

}  // namespace shardcheck
