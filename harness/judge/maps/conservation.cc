#include "harness/judge/maps/conservation.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/trace/key_names.h"
#include "harness/trace/rules.h"

namespace shardcheck {
namespace {

std::vector<Lattice> LostElements(const TraceMap& map, int index) {
  const SourceTensor& source = map.sources[index];
  if (source.rest_is_used && source.idle_dim < 0) return {};
  const std::vector<uint8_t> copies = map.Copies(index);
  if (std::ranges::find(copies, 0) == copies.end()) return {};
  const int64_t length = source.rest_is_used ? source.shape[source.idle_dim] : 1;
  const int64_t stride = ElementCount(
      {source.shape.begin() + (source.rest_is_used ? source.idle_dim + 1 : 0), source.shape.end()});
  PatchFolder folder(source.shape);
  for (int64_t i = 0; i < std::ssize(copies); ++i) {
    if (copies[i] == 0 && i / stride % length == length - 1) folder.Add(i, {}, 0);
  }
  std::vector<Lattice> lost;
  for (Patch& patch : std::move(folder).Finish()) lost.push_back(std::move(patch.where));
  return lost;
}

bool IsPartlyPadding(const MappedTensor& tensor) {
  return !tensor.Sources().empty() && std::ranges::any_of(tensor.patches, [](const Patch& patch) {
    return patch.from.fate > Fate::kComputed;
  });
}

// Tells padding from what a load forgot.
class GapJudge {
 public:
  GapJudge(const TraceMap& map, const Allowances& allowed) : map_(map), allowed_(allowed) {
    for (const MappedTensor& tensor : map.tensors)
      kin_[KeyPattern(tensor.held.key).parts].push_back(&tensor);
  }

  // The elements that are as they were before the load.
  std::vector<const Patch*> GapsOf(const MappedTensor& tensor) const {
    const bool is_state = tensor.held.role != Role::kTransient;
    const bool is_blank = is_state && tensor.IsBlank() && IsFilledElsewhere(tensor);
    const bool is_initial =
        is_blank || (is_state && tensor.has_nan) ||
        (allowed_.unpoisoned && tensor.varied_constants && tensor.held.role == Role::kParameter);
    // One rank adds the bias of a layer that is cut by columns, and the others add zeros.
    const bool owes_zeros = is_blank && HasWholeNeighbour(tensor);
    std::vector<const Patch*> gaps;
    for (const Patch& patch : tensor.patches) {
      const Fate fate = patch.from.fate;
      if (fate == Fate::kUnwritten || (is_initial && fate == Fate::kConstant) ||
          (owes_zeros && fate == Fate::kZero))
        gaps.push_back(&patch);
    }
    return gaps;
  }

  bool IsPadding(const MappedTensor& tensor, const std::vector<const Patch*>& gaps) {
    if (tensor.held.meta) return false;
    if (tensor.IsBlank()) return IsAllPadding(tensor);
    const std::map<int, int64_t> sources = tensor.Sources();
    if (gaps.front()->where.base[0] == 0 || IsShapedLikeItsSource(tensor)) return false;
    // The slots of a fused layer's scales are no padding, unless its weight has some too.
    const bool is_slots =
        NamesScales(tensor.held.key) ||
        (sources.size() == 1 && map_.sources[sources.begin()->first].size() == 1 &&
         tensor.held.local_shape.size() == 1);
    if (is_slots && !HasPaddedNeighbour(tensor)) return false;
    return std::ranges::none_of(KinOf(tensor), [&](const MappedTensor* other) {
      return other != &tensor && other->held.local_shape == tensor.held.local_shape &&
             FillsGap(*other, tensor, gaps);
    });
  }

 private:
  const std::vector<const MappedTensor*>& KinOf(const MappedTensor& tensor) const {
    return kin_.at(KeyPattern(tensor.held.key).parts);
  }

  bool IsFilledElsewhere(const MappedTensor& tensor) const {
    return std::ranges::any_of(KinOf(tensor), [&](const MappedTensor* other) {
      return other->held.key == tensor.held.key &&
             other->held.local_shape == tensor.held.local_shape && !other->Sources().empty();
    });
  }

  bool IsShapedLikeItsSource(const MappedTensor& tensor) const {
    const std::map<int, int64_t> sources = tensor.Sources();
    return sources.size() == 1 &&
           map_.sources[sources.begin()->first].shape == tensor.held.local_shape;
  }

  bool HasWholeNeighbour(const MappedTensor& tensor) const {
    return std::ranges::any_of(map_.tensors, [&](const MappedTensor& other) {
      return other.rank == tensor.rank &&
             OwnerOfKey(other.held.key) == OwnerOfKey(tensor.held.key) &&
             other.held.local_shape == tensor.held.local_shape && IsShapedLikeItsSource(other);
    });
  }

  bool HasPaddedNeighbour(const MappedTensor& tensor) const {
    return std::ranges::any_of(map_.tensors, [&](const MappedTensor& other) {
      return other.rank == tensor.rank && other.held.local_shape.size() > 1 &&
             !NamesScales(other.held.key) &&
             OwnerOfKey(other.held.key) == OwnerOfKey(tensor.held.key) && IsPartlyPadding(other);
    });
  }

  // A whole shard is padding if it lies past the end of what earlier ranks hold.
  bool IsAllPadding(const MappedTensor& tensor) {
    bool follows = false;
    bool follows_padding = false;
    for (const MappedTensor* other : KinOf(tensor)) {
      if (other->held.key != tensor.held.key || other->Sources().empty()) continue;
      follows |= other->rank < tensor.rank;
      follows_padding |= other->rank < tensor.rank && IsPartlyPadding(*other);
    }
    if (!follows || follows_padding || !allowed_.is_padded_at_other_sizes) return follows_padding;
    const auto [known, is_new] = padded_elsewhere_.try_emplace(KeyPattern(tensor.held.key).parts);
    if (is_new) known->second = allowed_.is_padded_at_other_sizes(tensor.held.key);
    return known->second;
  }

  // Whether `other` has in the gap what `tensor` lacks: the rest of the very same part, or a part
  // of a kind that `tensor` has nothing of.
  bool FillsGap(const MappedTensor& other, const MappedTensor& tensor,
                const std::vector<const Patch*>& gaps) const {
    const int64_t step = SamplingStep(tensor);
    const std::vector<Whence> theirs = other.Origins(step);
    const std::vector<Whence> ours = tensor.Origins(step);
    std::set<Names> kinds;
    for (const auto& entry : tensor.Sources())
      kinds.insert(KeyPattern(map_.sources[entry.first].key).parts);
    std::set<int> fillers;
    for (const Patch* gap : gaps) {
      ForEachPair(gap->where, [&](int64_t position, int64_t /*index*/) {
        if (position % step == 0) fillers.insert(theirs[position / step].source);
      });
    }
    fillers.erase(-1);
    const auto shape_of = [&](Whence whence) { return map_.sources[whence.source].shape; };
    const bool is_twin = ours[0].source >= 0 && theirs[0].source >= 0 &&
                         ours[0].index == theirs[0].index &&
                         shape_of(ours[0]) == shape_of(theirs[0]) &&
                         (ours[0].source == theirs[0].source || other.rank == tensor.rank);
    return std::ranges::any_of(fillers, [&](int source) {
      return is_twin || !kinds.contains(KeyPattern(map_.sources[source].key).parts);
    });
  }

  const TraceMap& map_;
  const Allowances& allowed_;
  // The tensors whose keys differ only by numbers.
  std::map<Names, std::vector<const MappedTensor*>> kin_;
  std::map<Names, bool> padded_elsewhere_;
};

std::optional<Finding> FindUnwritten(const TraceMap& map, const Allowances& allowed) {
  GapJudge judge(map, allowed);
  std::vector<TensorPart> parts;
  std::vector<const MappedTensor*> shown;
  MapFault fault;
  for (const MappedTensor& tensor : map.tensors) {
    const std::vector<const Patch*> gaps = judge.GapsOf(tensor);
    if (gaps.empty() || MatchesAny(allowed.keeps, tensor.held.key) || judge.IsPadding(tensor, gaps))
      continue;
    shown.push_back(&tensor);
    fault.landings.push_back(
        {tensor.rank, {tensor.held.key, tensor.held.local_shape, gaps[0]->where.base[0]}});
    for (const Patch* gap : gaps)
      parts.push_back({tensor.rank, tensor.held.key, tensor.held.local_shape, gap->where});
  }
  if (parts.empty()) return std::nullopt;
  fault.parts = DescribeParts(parts, map.world);
  return MapFinding(Code::kUnwritten, map, shown, std::move(fault));
}

std::optional<Finding> FindRounded(const TraceMap& map, const Allowances& allowed) {
  std::vector<Place> places;
  for (const MappedTensor& tensor : map.tensors) {
    for (const auto& [from, where] : tensor.patches) {
      if (from.fate != Fate::kRounded) continue;
      const SourceTensor& source = map.sources[from.source];
      if (MatchTolerance(allowed.tolerances, source.key, source.dtype) ||
          MatchTolerance(allowed.tolerances, tensor.held.key, tensor.held.dtype))
        continue;
      places.emplace_back(&tensor, where.base[0]);
      break;
    }
  }
  if (places.empty()) return std::nullopt;
  return FindingAt(Code::kPrecisionLost, map, places);
}

// What a conserved map does beyond moving elements.
void NoteChanges(const TraceMap& map, const Allowances& allowed, std::set<std::string>& notes) {
  Names changed;
  Names blank;
  std::set<std::string> filled;
  for (const MappedTensor& tensor : map.tensors) {
    if (tensor.Count(Fate::kAffine) + tensor.Count(Fate::kDerived) > 0)
      changed.push_back(tensor.held.key);
    if (!tensor.IsBlank()) filled.insert(tensor.held.key);
  }
  for (const MappedTensor& tensor : map.tensors) {
    if (tensor.held.role == Role::kParameter && tensor.size() > 0 &&
        !filled.contains(tensor.held.key) && !MatchesAny(allowed.keeps, tensor.held.key))
      blank.push_back(tensor.held.key);
  }
  if (!changed.empty())
    notes.insert("the load scales, shifts or otherwise changes the values of " +
                 QuotedFew(PatternsOf(changed)));
  if (!blank.empty())
    notes.insert("the load puts nothing of the checkpoint, only constants, into " +
                 QuotedFew(PatternsOf(blank)));
}

}  // namespace

bool HasPadding(const TraceMap& map, const std::string& key) {
  const Names pattern = KeyPattern(key).parts;
  return std::ranges::any_of(map.tensors, [&](const MappedTensor& tensor) {
    return KeyPattern(tensor.held.key).parts == pattern && IsPartlyPadding(tensor);
  });
}

std::optional<Finding> FindLost(const TraceMap& map, const Names& drops) {
  std::vector<TensorPart> parts;
  std::set<Names> kinds;
  Names keys;
  for (int index = 0; index < std::ssize(map.sources); ++index) {
    const SourceTensor& source = map.sources[index];
    // Of tied keys, a model may drop one and keep the other.
    const auto is_dropped = [&](const std::string& key) { return MatchesAny(drops, key); };
    if (is_dropped(source.key) && std::ranges::all_of(source.tied, is_dropped)) continue;
    const std::vector<Lattice> lost = LostElements(map, index);
    for (const Lattice& where : lost) parts.push_back({-1, source.key, source.shape, where});
    if (lost.empty()) continue;
    keys.push_back(source.key);
    kinds.insert(KeyPattern(source.key).parts);
  }
  if (parts.empty()) return std::nullopt;
  // Where the rest of those tensors went, or else what is left waiting for them.
  std::vector<const MappedTensor*> shown;
  for (const MappedTensor& tensor : map.tensors) {
    const std::map<int, int64_t> sources = tensor.Sources();
    const auto is_of_kind = [&](const auto& entry) {
      return kinds.contains(KeyPattern(map.sources[entry.first].key).parts);
    };
    if (std::ranges::any_of(sources, is_of_kind) || tensor.Count(Fate::kUnwritten) > 0)
      shown.push_back(&tensor);
  }
  const TensorPart& first = parts.front();
  Finding finding =
      MapFinding(Code::kLost, map, shown,
                 {.parts = DescribeParts(parts, 1),
                  .landings = {{.source = {first.key, first.shape, first.where.base[0]}}}});
  finding.keys = std::move(keys);
  return finding;
}

Verdict JudgeConservation(const TraceMap& map, const Allowances& allowed) {
  std::optional<Finding> finding = FindLost(map, allowed.drops);
  if (!finding) finding = FindUnwritten(map, allowed);
  if (!finding) finding = FindRounded(map, allowed);
  if (finding) return Verdict::Of(*std::move(finding));
  Verdict verdict;
  NoteChanges(map, allowed, verdict.notes);
  for (int index = 0; index < std::ssize(map.sources); ++index) {
    const SourceTensor& source = map.sources[index];
    if (!source.rest_is_used || map.IsScales(index)) continue;
    verdict.notes.insert(
        fmt::format("'{}' goes into computed values, in which its elements cannot be followed",
                    PatternsOf({source.key})[0]));
  }
  return verdict;
}

}  // namespace shardcheck
