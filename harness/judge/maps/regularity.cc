#include "harness/judge/maps/regularity.h"

#include <algorithm>
#include <bit>

#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/judge/maps/copies.h"
#include "harness/judge/maps/modules.h"
#include "harness/trace/key_names.h"

namespace shardcheck {
namespace {

// What one tensor holds of one source.
struct Share {
  const MappedTensor* tensor;
  const SourceTensor* source;
  KeyPattern held_key;
  KeyPattern source_key;
  // A hash of the shapes in the source's module. The members of a Sequential need not be alike.
  uint64_t module = 0;
  int64_t count = 0;
  int64_t first_position = INT64_MAX;
  int64_t lowest_index = INT64_MAX;
  // The position from which those of like shares are compared.
  int64_t anchor = 0;
  // Hashes: of which elements it has, of where it has them, and of what is done to them.
  uint64_t footprint = 0;
  uint64_t arrangement = 0;
  uint64_t treatment = 0;
  // And of how much the tensor has of each kind of source.
  uint64_t company = 0;
};
using Shares = std::vector<const Share*>;

// Among other kinds of source, a share has its own place: in the tensor, or in its slice of a
// stack.
void ChooseAnchors(std::span<Share> shares) {
  const MappedTensor& tensor = *shares[0].tensor;
  const int64_t slice =
      tensor.size() /
      std::max<int64_t>(1, tensor.held.local_shape.empty() ? 1 : tensor.held.local_shape[0]);
  std::map<Names, std::multiset<int64_t>> slices;
  for (const Share& share : shares)
    slices[share.source_key.parts].insert(share.first_position / slice);
  uint64_t company = 0;
  for (const Share& share : shares)
    company += MixSeed(share.count, Join(share.source_key.parts, "*"));
  // A flat buffer of several layers is cut anywhere, and gives no share a place of its own.
  const bool is_flat =
      tensor.held.local_shape.size() == 1 && std::ranges::any_of(shares, [&](const Share& share) {
        return share.source_key.numbers != shares[0].source_key.numbers;
      });
  for (Share& share : shares) {
    share.company = slices.size() > 1 && !is_flat ? company : 0;
    const std::multiset<int64_t>& like = slices.at(share.source_key.parts);
    const bool is_stack = std::ranges::adjacent_find(like) == like.end() && share.count <= slice;
    share.anchor = is_flat || slices.size() == 1 || (like.size() > 1 && !is_stack)
                       ? share.first_position
                   : like.size() > 1 ? share.first_position / slice * slice
                                     : 0;
  }
}

std::vector<Share> SharesOf(const TraceMap& map) {
  std::map<std::string, uint64_t> modules;
  for (const SourceTensor& source : map.sources) {
    // The items of a list of parameters have nothing but their own shapes.
    const bool is_item = KeyPattern(source.key).parts.back().empty();
    modules[OwnerOfKey(source.key)] += is_item ? 0 : MixSeed(0, Describe(source.shape));
  }
  std::vector<Share> shares;
  for (const MappedTensor& tensor : map.tensors) {
    std::map<int, size_t> places;
    for (const auto& [from, where] : tensor.patches) {
      if (!from.placed()) continue;
      const SourceTensor& source = map.sources[from.source];
      if (places.try_emplace(from.source, shares.size()).second)
        shares.push_back({&tensor, &source, KeyPattern(tensor.held.key), KeyPattern(source.key),
                          modules.at(OwnerOfKey(source.key))});
      Share& share = shares[places[from.source]];
      share.count += where.size();
      share.first_position = std::min(share.first_position, where.base[0]);
    }
    if (places.empty()) continue;
    ChooseAnchors(std::span(shares).last(places.size()));
    for (const Patch& patch : tensor.patches) {
      if (!patch.from.placed()) continue;
      Share& share = shares[places[patch.from.source]];
      const uint64_t treatment = Scramble(Scramble(std::bit_cast<uint64_t>(patch.from.scale)) +
                                          std::bit_cast<uint64_t>(patch.from.shift + 0.0));
      ForEachPair(patch.where, [&](int64_t position, int64_t index) {
        const uint64_t element = Scramble(index);
        share.lowest_index = std::min(share.lowest_index, index);
        share.footprint += element;
        share.arrangement += Scramble(element + position - share.anchor + treatment);
        share.treatment += treatment;
      });
    }
  }
  return shares;
}

// Groups keep the order of the ranks, and within a rank that of the keys' numbers and positions.
template <typename KeyOf>
std::vector<Shares> Grouped(const Shares& shares, const KeyOf& key_of) {
  std::map<decltype(key_of(*shares[0])), size_t> places;
  std::vector<Shares> groups;
  for (const Share* share : shares) {
    const auto [place, is_new] = places.try_emplace(key_of(*share), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(share);
  }
  return groups;
}

// Three neighbours that turn round, unless the values rise, fall or run through a grid.
template <typename ValueOf>
Shares FindDisorder(Shares shares, const ValueOf& value_of) {
  shares.erase(std::unique(shares.begin(), shares.end(),
                           [&](auto* a, auto* b) { return value_of(*a) == value_of(*b); }),
               shares.end());
  std::set<decltype(value_of(*shares[0]))> values;
  for (const Share* share : shares) values.insert(value_of(*share));
  const std::vector sorted(values.begin(), values.end());
  std::vector<Coordinates> order;
  for (const Share* share : shares)
    order.push_back({std::ranges::lower_bound(sorted, value_of(*share)) - sorted.begin()});
  for (size_t i = 2; i < order.size(); ++i) {
    if ((order[i - 2] < order[i - 1]) != (order[i - 1] < order[i]))
      return FoldPoints(order).size() == 1 ? Shares()
                                           : Shares{shares[i - 2], shares[i - 1], shares[i]};
  }
  return {};
}

// The first of each value.
template <typename ValueOf>
Shares Distinct(const Shares& shares, const ValueOf& value_of) {
  Shares firsts;
  for (const Shares& group : Grouped(shares, value_of)) firsts.push_back(group.front());
  return firsts;
}

bool IsPeriodic(const Shares& shares) {
  for (size_t period = 1; 2 * period <= shares.size() + 1; ++period) {
    const auto alike = [](auto* a, auto* b) { return a->footprint == b->footprint; };
    if (std::equal(shares.begin() + static_cast<int64_t>(period), shares.end(), shares.begin(),
                   alike))
      return true;
  }
  return shares.size() < 3;
}

auto KindOfShare(const Share& share) {
  return std::tuple(share.held_key.parts, share.source_key.parts, share.source->shape,
                    share.module);
}

int RankOfShare(const Share& share) { return share.tensor->rank; }

class RegularityJudge {
 public:
  explicit RegularityJudge(const TraceMap& map) : map_(map), storage_(SharesOf(map)) {
    for (const Share& share : storage_) shares_.push_back(&share);
    std::ranges::stable_sort(shares_, {}, [](const Share* share) {
      return std::tie(share->tensor->rank, share->held_key.numbers, share->first_position);
    });
  }

  std::optional<Finding> Judge() const {
    for (const auto find : {&RegularityJudge::NumbersOutOfOrder, &RegularityJudge::OddArrangement,
                            &RegularityJudge::OddPart, &RegularityJudge::OddSource,
                            &RegularityJudge::RanksOutOfOrder, &RegularityJudge::OddRank}) {
      if (std::optional<Finding> finding = shares_.empty() ? std::nullopt : (this->*find)())
        return finding;
    }
    for (const auto find : {FindUnequalCopies, FindBiasApart, FindJoinedBeforeCut}) {
      if (std::optional<Finding> finding = find(map_)) return finding;
    }
    return std::nullopt;
  }

 private:
  // Each share's element that is `offset` past its first one, or past its anchor.
  Finding Accuse(Code code, const Shares& shares, std::optional<int64_t> offset = {}) const {
    std::vector<Place> places;
    for (const Share* share : shares)
      places.emplace_back(share->tensor, offset ? share->anchor + *offset : share->first_position);
    return FindingAt(code, map_, places);
  }

  // Accuses two shares by the first place at which they hold different elements.
  Finding AccusePair(const Share& usual, const Share& odd) const {
    const Code code = usual.tensor->held.key == odd.tensor->held.key && usual.tensor != odd.tensor
                          ? Code::kIrregularRanks
                          : Code::kIrregularKeys;
    if (usual.first_position - usual.anchor != odd.first_position - odd.anchor ||
        usual.tensor->size() > kOriginsMax)
      return Accuse(code, {&usual, &odd});
    const std::vector<Whence> ours = usual.tensor->Origins();
    const std::vector<Whence> theirs = odd.tensor->Origins();
    const auto end = std::min(std::ssize(ours) - usual.anchor, std::ssize(theirs) - odd.anchor);
    for (int64_t offset = 0; offset < end; ++offset) {
      const Whence here = ours[usual.anchor + offset];
      const Whence there = theirs[odd.anchor + offset];
      if (here.source == usual.source - map_.sources.data() && there.source >= 0 &&
          here.index != there.index)
        return Accuse(code, {&usual, &odd}, offset);
    }
    return Accuse(code, {&usual, &odd});
  }

  // Accuses the first share outside the largest of `groups`.
  Finding AccuseMinority(const std::vector<Shares>& groups) const {
    const auto most = std::ranges::max_element(groups, {}, &Shares::size);
    return AccusePair(*most->front(), *groups[most == groups.begin() ? 1 : 0].front());
  }

  // As when experts are sorted as text.
  std::optional<Finding> NumbersOutOfOrder() const {
    const auto numbers = [](const Share& share) { return share.source_key.numbers; };
    for (const Shares& kind : Grouped(shares_, KindOfShare)) {
      std::vector<Shares> lists = Grouped(kind, RankOfShare);
      lists.push_back(Distinct(Distinct(kind, RankOfShare), numbers));
      for (const Shares& list : lists) {
        if (const Shares turn = FindDisorder(list, numbers); !turn.empty())
          return Accuse(Code::kIrregularOrder, turn);
      }
    }
    return std::nullopt;
  }

  // The same elements of like tensors, in another arrangement.
  std::optional<Finding> OddArrangement() const {
    const auto part = [](const Share& share) {
      const Holding& held = share.tensor->held;
      return std::tuple(KindOfShare(share), held.local_shape, held.dtype, share.footprint,
                        share.company);
    };
    for (const Shares& group : Grouped(shares_, part)) {
      const auto ways = Grouped(group, [](const Share& share) { return share.arrangement; });
      if (ways.size() > 1) return AccuseMinority(ways);
    }
    return std::nullopt;
  }

  // Other elements of like tensors. The layers of a Sequential may take turns in how they are cut.
  std::optional<Finding> OddPart() const {
    const auto size = [](const Share& share) {
      return std::tuple(RankOfShare(share), KindOfShare(share), share.count);
    };
    for (const Shares& group : Grouped(shares_, size)) {
      if (!IsPeriodic(group))
        return AccuseMinority(Grouped(group, [](const Share& share) { return share.footprint; }));
    }
    return std::nullopt;
  }

  // Two kinds of source that change places in some of the like tensors.
  std::optional<Finding> OddSource() const {
    std::map<std::pair<Names, Names>, Shares> links;
    std::map<std::pair<Names, Names>, std::set<const MappedTensor*>> holders;
    for (const Share* share : shares_) {
      if (share->held_key.numbers.empty()) continue;
      links[{share->held_key.parts, share->source_key.parts}].push_back(share);
      holders[{share->held_key.parts, share->source_key.parts}].insert(share->tensor);
    }
    for (const auto& [one, ones] : links) {
      for (const auto& [other, others] : links) {
        const std::pair crossed = {one.first, other.second};
        if (one.first == other.first || one.second == other.second || !links.contains(crossed) ||
            !links.contains({other.first, one.second}) ||
            holders.at(crossed).contains(ones[0]->tensor))
          continue;
        const Share* odd = links.at(crossed).front();
        if (odd->source->shape == ones[0]->source->shape &&
            odd->held_key.numbers != ones[0]->held_key.numbers)
          return Accuse(Code::kIrregularKeys, {ones[0], odd});
      }
    }
    return std::nullopt;
  }

  std::vector<Shares> AcrossRanks() const {
    return Grouped(shares_, [](const Share& share) {
      return std::pair(share.tensor->held.key, share.source);
    });
  }

  std::optional<Finding> RanksOutOfOrder() const {
    const auto start = [](const Share& share) { return share.lowest_index; };
    for (const Shares& group : AcrossRanks()) {
      if (const Shares turn = FindDisorder(Distinct(group, start), start); !turn.empty())
        return Accuse(Code::kIrregularRanks, turn);
    }
    return std::nullopt;
  }

  // A rank that holds as much of the same sources as another, in another order or at another scale.
  std::optional<Finding> OddRank() const {
    const auto contents = [](const Share& share) {
      return std::tuple(share.tensor->held.key, share.tensor->held.local_shape,
                        share.tensor->Sources(), share.source);
    };
    std::set<const MappedTensor*> seen;
    for (const Shares& group : Grouped(shares_, contents)) {
      const MappedTensor& first = *group[0]->tensor;
      const auto ways = Grouped(group, [](const Share& share) { return share.treatment; });
      if (ways.size() > 1) return Accuse(Code::kIrregularRanks, {ways[0][0], ways[1][0]});
      if (group.size() < 2 || !seen.insert(&first).second) continue;
      const int64_t step = SamplingStep(first);
      const std::vector<Whence> ours = first.Origins(step);
      for (const Share* share : std::span(group).subspan(1)) {
        const MappedTensor& other = *share->tensor;
        const std::vector<Whence> theirs = other.Origins(step);
        for (int64_t i = 0; i < std::ssize(ours); ++i) {
          const int64_t before = std::max<int64_t>(i - 1, 0);
          if (ours[i].source < 0 || theirs[i].source < 0 || ours[before].source < 0 ||
              theirs[before].source < 0 ||
              (ours[i].source == theirs[i].source &&
               (ours[before] < ours[i]) == (theirs[before] < theirs[i])))
            continue;
          std::vector<Place> places;
          for (const MappedTensor* tensor : {&first, &other}) {
            for (const int64_t at : std::set{before, i}) places.emplace_back(tensor, at * step);
          }
          return FindingAt(Code::kIrregularRanks, map_, places);
        }
      }
    }
    return std::nullopt;
  }

  const TraceMap& map_;
  std::vector<Share> storage_;
  Shares shares_;
};

}  // namespace

std::optional<Finding> FindIrregularity(const TraceMap& map) {
  return RegularityJudge(map).Judge();
}

}  // namespace shardcheck
