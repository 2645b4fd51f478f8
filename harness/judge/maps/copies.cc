#include "harness/judge/maps/copies.h"

#include <algorithm>
#include <set>

namespace shardcheck {
namespace {

// All the places of the commonest element, and one of the rarest. Empty if all are equally common.
template <typename Element>
std::vector<Place> PlacesIfUnequal(const std::map<Element, std::vector<Place>>& places) {
  if (places.empty()) return {};
  const auto [rarest, commonest] = std::ranges::minmax_element(
      places, {}, [](const auto& entry) { return entry.second.size(); });
  if (rarest->second.size() == commonest->second.size()) return {};
  std::vector<Place> found = commonest->second;
  found.push_back(rarest->second.front());
  return found;
}

// At one position of one key, each element is on equally many ranks.
std::vector<Place> UnequalAcrossRanks(const std::vector<const MappedTensor*>& like) {
  const int64_t step = SamplingStep(*like[0]);
  std::vector<std::vector<Whence>> origins;
  origins.reserve(like.size());
  for (const MappedTensor* tensor : like) origins.push_back(tensor->Origins(step));
  for (int64_t i = 0; i < std::ssize(origins[0]); ++i) {
    std::map<Whence, std::vector<Place>> places;
    for (size_t at = 0; at < like.size(); ++at) {
      if (origins[at][i].source >= 0) places[origins[at][i]].emplace_back(like[at], i * step);
    }
    if (std::vector<Place> found = PlacesIfUnequal(places); !found.empty()) return found;
  }
  return {};
}

// Of a source with unequal copies: those within one tensor, and shards that overlap.
std::vector<Place> UnexcusedCopies(const TraceMap& map, int source,
                                   const std::vector<uint8_t>& copies) {
  // Nothing is kept for each element of a large source, only for some.
  constexpr int64_t kFollowedMax = 1 << 17;
  const int64_t step = (std::ssize(copies) / kFollowedMax) | 1;
  std::map<const MappedTensor*, std::map<int64_t, std::vector<Place>>> by_tensor;
  map.ForEachPatchOf(source, [&](const MappedTensor& tensor, const Patch& patch) {
    ForEachPair(patch.where, [&](int64_t position, int64_t index) {
      if (index % step == 0) by_tensor[&tensor][index].emplace_back(&tensor, position);
    });
  });
  std::map<std::pair<std::string, int64_t>, Place> first_seen;
  for (const auto& [tensor, places] : by_tensor) {
    if (std::vector<Place> found = PlacesIfUnequal(places); !found.empty()) return found;
    for (const auto& [index, where] : places) {
      const Place here = where.front();
      const Place there = first_seen.try_emplace({tensor->held.key, index}, here).first->second;
      if (here.second != there.second &&
          here.second - tensor->size() != there.second - there.first->size() &&
          (tensor->size() == there.first->size() || there.second * here.second == 0))
        return {there, here};
    }
  }
  return {};
}

}  // namespace

std::optional<Finding> FindUnequalCopies(const TraceMap& map) {
  std::set<const MappedTensor*> suspects;
  for (int source = 0; source < std::ssize(map.sources); ++source) {
    const std::vector<uint8_t> copies = map.Copies(source);
    const uint8_t most = copies.empty() ? 0 : std::ranges::max(copies);
    if (std::ranges::all_of(copies, [&](uint8_t count) { return count == 0 || count == most; }))
      continue;
    if (const std::vector<Place> found = UnexcusedCopies(map, source, copies); !found.empty())
      return FindingAt(Code::kUnequalCopies, map, found);
    for (const size_t at : map.holders[source]) suspects.insert(&map.tensors[at]);
  }
  std::map<std::pair<std::string, Shape>, std::vector<const MappedTensor*>> by_key;
  for (const MappedTensor* tensor : suspects)
    by_key[{tensor->held.key, tensor->held.local_shape}].push_back(tensor);
  for (const auto& [key, like] : by_key) {
    if (const std::vector<Place> found = UnequalAcrossRanks(like); !found.empty())
      return FindingAt(Code::kUnequalCopies, map, found);
  }
  return std::nullopt;
}

}  // namespace shardcheck
