#include "harness/judge/maps/modules.h"

#include <algorithm>
#include <set>

#include "harness/trace/key_names.h"

namespace shardcheck {
namespace {

// The first element of `bias` that is not for the row of `weight` along `dim`, with the position of
// an element of that row. A source's weight may have its rows along either dimension.
std::optional<std::pair<int64_t, int64_t>> FirstMisfit(const TraceMap& map,
                                                       const MappedTensor& weight,
                                                       const MappedTensor& bias, size_t dim,
                                                       size_t source_dim) {
  const int64_t columns = weight.held.local_shape[1];
  const std::vector<Whence> rows = weight.Origins(dim == 0 ? columns : 1);
  const std::vector<Whence> elements = bias.Origins();
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    if (rows[i].source < 0 || elements[i].source < 0) continue;
    const SourceTensor& matrix = map.sources[rows[i].source];
    const SourceTensor& vector = map.sources[elements[i].source];
    if (OwnerOfKey(matrix.key) != OwnerOfKey(vector.key) ||
        Unravel(rows[i].index, matrix.shape)[source_dim] != elements[i].index)
      return std::pair(i, dim == 0 ? i * columns : i);
  }
  return std::nullopt;
}

// Whether both come from the same modules, which have a matrix and a vector each.
bool AreOfOneLayer(const TraceMap& map, const MappedTensor& weight, const MappedTensor& bias) {
  if (weight.held.local_shape.size() != 2 || bias.held.local_shape.size() != 1 ||
      weight.size() == 0 || weight.size() > kOriginsMax)
    return false;
  std::array<std::set<std::string>, 2> owners;
  for (const size_t dims : {1, 2}) {
    for (const auto& entry : (dims == 1 ? bias : weight).Sources()) {
      const SourceTensor& source = map.sources[entry.first];
      if (source.shape.size() != dims) return false;
      owners[dims - 1].insert(OwnerOfKey(source.key));
    }
  }
  return !owners[0].empty() && owners[0] == owners[1];
}

std::set<std::string> BlocksOf(const TraceMap& map, const MappedTensor& tensor) {
  std::set<std::string> blocks;
  for (const auto& entry : tensor.Sources())
    blocks.insert(OwnerOfKey(OwnerOfKey(map.sources[entry.first].key)));
  return blocks;
}

Names KindsIn(const TraceMap& map, const MappedTensor& tensor) {
  Names keys;
  for (const auto& entry : tensor.Sources()) keys.push_back(map.sources[entry.first].key);
  return PatternsOf(keys);
}

// Whether a source in `block` lies partly on each of two ranks, under another key than theirs.
bool ShareANeighbour(const TraceMap& map, const std::string& block, const MappedTensor& one,
                     const MappedTensor& other) {
  for (int source = 0; source < std::ssize(map.sources); ++source) {
    if (OwnerOfKey(OwnerOfKey(map.sources[source].key)) != block) continue;
    std::set<int> ranks;
    for (const size_t at : map.holders[source]) {
      const MappedTensor& holder = map.tensors[at];
      if (holder.held.key != one.held.key &&
          holder.Sources().at(source) < map.sources[source].size())
        ranks.insert(holder.rank);
    }
    if (ranks.contains(one.rank) && ranks.contains(other.rank)) return true;
  }
  return false;
}

int64_t FirstPlaced(const MappedTensor& tensor) {
  return std::ranges::find_if(tensor.patches,
                              [](const Patch& patch) { return patch.from.placed(); })
      ->where.base[0];
}

}  // namespace

std::optional<Finding> FindBiasApart(const TraceMap& map) {
  const std::string suffix = "bias";
  for (const MappedTensor& bias : map.tensors) {
    const std::string& key = bias.held.key;
    const MappedTensor* weight =
        key.ends_with(suffix)
            ? map.Find(bias.rank, key.substr(0, key.size() - suffix.size()) + "weight")
            : nullptr;
    if (weight == nullptr || !AreOfOneLayer(map, *weight, bias)) continue;
    std::vector<std::optional<std::pair<int64_t, int64_t>>> misfits;
    for (const size_t dim : {0, 1}) {
      if (weight->held.local_shape[dim] != bias.size()) continue;
      for (const size_t source_dim : {0, 1})
        misfits.push_back(FirstMisfit(map, *weight, bias, dim, source_dim));
    }
    if (misfits.empty() ||
        std::ranges::count(misfits, false, [](auto& one) { return one.has_value(); }) > 0)
      continue;
    const auto [element, position] = misfits.front().value();
    return FindingAt(Code::kBiasApart, map, {{weight, position}, {&bias, element}});
  }
  return std::nullopt;
}

std::optional<Finding> FindJoinedBeforeCut(const TraceMap& map) {
  for (const MappedTensor& one : map.tensors) {
    const MappedTensor* other = map.Find(one.rank + 1, one.held.key);
    if (other == nullptr || one.held.local_shape.size() < 2 ||
        one.held.local_shape != other->held.local_shape)
      continue;
    const std::set<std::string> blocks = BlocksOf(map, one);
    if (blocks.empty() || blocks != BlocksOf(map, *other) ||
        KindsIn(map, one) == KindsIn(map, *other) ||
        !ShareANeighbour(map, *blocks.begin(), one, *other))
      continue;
    return FindingAt(Code::kIrregularRanks, map,
                     {{&one, FirstPlaced(one)}, {other, FirstPlaced(*other)}});
  }
  return std::nullopt;
}

}  // namespace shardcheck
