#include "harness/trace/mistakes.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/trace/key_names.h"
#include "harness/trace/row_orders.h"

namespace shardcheck {
namespace {

constexpr int64_t kMendedElementsMax = 1 << 20;

// The tensors of one kind of module in the source, such as every layer's weight and bias for Q.
struct SourceModule {
  std::string name;
  std::set<int> members;
  // The member with the most dimensions.
  const SourceTensor* weight = nullptr;
};

int64_t StrideAlong(const Shape& shape, size_t dim) {
  return ElementCount({shape.begin() + static_cast<int64_t>(dim) + 1, shape.end()});
}

// `position`, moved along `dim` from its row to that row's old place.
int64_t InOldRow(int64_t position, const Shape& shape, size_t dim, const Shape& rows) {
  const int64_t stride = StrideAlong(shape, dim);
  const int64_t row = position / stride % shape[dim];
  return position + (rows[row] - row) * stride;
}

class MendMaker {
 public:
  MendMaker(const TraceMap& map, const std::function<bool(const Mend&)>& visit)
      : map_(map), visit_(visit) {
    for (const MappedTensor& tensor : map.tensors) {
      const bool is_copy = std::ranges::all_of(tensor.patches, [](const Patch& patch) {
        return !patch.from.placed() || patch.from.fate <= Fate::kRounded;
      });
      origins_.push_back(is_copy ? tensor.Origins() : std::vector<Whence>());
    }
    for (int index = 0; index < std::ssize(map.sources); ++index) {
      const SourceTensor& source = map.sources[index];
      const bool is_usual = source.key.ends_with(".weight") || source.key.ends_with(".bias");
      const std::string name = PatternsOf({is_usual ? OwnerOfKey(source.key) : source.key})[0];
      auto module = std::ranges::find_if(modules_, [&](const SourceModule& one) {
        return one.name == name &&
               (source.key.ends_with(".bias") || one.weight->shape == source.shape);
      });
      if (module == modules_.end()) module = modules_.insert(module, {name, {}, &source});
      module->members.insert(index);
    }
  }

  void Run() {
    Transposes();
    ForEachPairOfSiblings(&MendMaker::RotaryPairs);
    ForEachPairOfSiblings(&MendMaker::Swaps);
    Regroupings();
    for (const SourceModule& module : modules_) OtherRanks(module, module);
    ForEachPairOfSiblings(&MendMaker::OtherRanks);
    for (const SourceModule& module : modules_) RowsOfOne(module);
  }

 private:
  // `origin_of(tensor, position)` is asked only for tensors that hold copies.
  void Offer(const std::string& change, const std::function<Whence(size_t, int64_t)>& origin_of) {
    if (done_) return;
    Mend mend = {change};
    uint64_t hash = 0;
    for (size_t at = 0; at < origins_.size(); ++at) {
      std::vector<Whence> origins = origins_[at];
      for (int64_t i = 0; i < std::ssize(origins); ++i) {
        if (origins[i].source < 0) continue;
        origins[i] = origin_of(at, i);
        hash = Scramble(hash + origins[i].source) + origins[i].index;
      }
      if (origins != origins_[at]) mend.origins[at] = std::move(origins);
    }
    if (!mend.origins.empty() && seen_.insert(hash).second) done_ = !visit_(mend);
  }

  // The change is made to the checkpoint, before the load cuts it.
  void OfferInSource(const std::string& change, const std::function<Whence(Whence)>& instead) {
    Offer(change, [&](size_t at, int64_t position) { return instead(origins_[at][position]); });
  }

  // The smallest first: moving K and V mends what moving Q and the output would.
  void ForEachPairOfSiblings(void (MendMaker::*offer)(const SourceModule&, const SourceModule&)) {
    std::multimap<int64_t, std::pair<const SourceModule*, const SourceModule*>> pairs;
    for (auto one = modules_.begin(); one != modules_.end(); ++one) {
      for (auto other = one + 1; other != modules_.end(); ++other) {
        if (OwnerOfKey(one->name) == OwnerOfKey(other->name))
          pairs.emplace(one->weight->size() + other->weight->size(), std::pair(&*one, &*other));
      }
    }
    for (const auto& [size, pair] : pairs) (this->*offer)(*pair.first, *pair.second);
  }

  // A matrix that is not square can only have been reshaped in place of a transposition.
  Whence Transposed(Whence whence, bool back) const {
    const Shape& shape = map_.sources[whence.source].shape;
    if (shape.size() < 2) return whence;
    const int64_t rows = shape.rbegin()[back ? 0 : 1];
    const int64_t columns = shape.rbegin()[back ? 1 : 0];
    const int64_t within = whence.index % (rows * columns);
    return {whence.source, whence.index - within + within % rows * columns + within / rows};
  }

  void Transposes() {
    for (const SourceModule& module : modules_) {
      for (const bool back : {false, true}) {
        OfferInSource(fmt::format("transpose '{}'", module.name), [&](Whence whence) {
          return module.members.contains(whence.source) ? Transposed(whence, back) : whence;
        });
      }
    }
    OfferInSource("transpose every square matrix", [&](Whence whence) {
      const Shape& shape = map_.sources[whence.source].shape;
      return shape.size() > 1 && shape.rbegin()[0] == shape.rbegin()[1] ? Transposed(whence, false)
                                                                        : whence;
    });
  }

  // A bias follows the dimension of its weight that it is added to.
  Whence InOrder(Whence whence, const SourceModule& module, size_t dim, const Shape& rows) const {
    if (!module.members.contains(whence.source)) return whence;
    const Shape& shape = map_.sources[whence.source].shape;
    const Shape& weight = module.weight->shape;
    if (shape == weight) return {whence.source, InOldRow(whence.index, shape, dim, rows)};
    const bool follows =
        !shape.empty() && shape.back() == weight[dim] &&
        (dim + 1 < weight.size() || weight.size() < 2 || weight[dim - 1] != weight[dim]);
    return follows ? Whence{whence.source, InOldRow(whence.index, shape, shape.size() - 1, rows)}
                   : whence;
  }

  static std::string AlongDim(const SourceModule& module, size_t dim) {
    return fmt::format("'{}'{}", module.name,
                       dim == 0 ? "" : fmt::format(", along dimension {}", dim));
  }

  // Q and K must change together.
  void RotaryPairs(const SourceModule& one, const SourceModule& other) {
    const Shape& ours = one.weight->shape;
    const Shape& theirs = other.weight->shape;
    for (size_t dim = 0; dim < ours.size() && ours.size() == theirs.size(); ++dim) {
      for (int64_t head = 4; head <= std::gcd(ours[dim], theirs[dim]); head += 2) {
        const std::vector<RowOrder> first = RotaryOrders(ours[dim], head, ours[dim]);
        const std::vector<RowOrder> second = RotaryOrders(theirs[dim], head, theirs[dim]);
        for (size_t i = 0; i < std::min(first.size(), second.size()); ++i) {
          OfferInSource(
              fmt::format("{} '{}' and {}", first[i].change, one.name, AlongDim(other, dim)),
              [&](Whence whence) {
                return InOrder(InOrder(whence, one, dim, first[i].rows), other, dim,
                               second[i].rows);
              });
        }
      }
    }
  }

  void Swaps(const SourceModule& one, const SourceModule& other) {
    const auto shape_of = [&](int source) { return map_.sources[source].shape; };
    if (!std::ranges::equal(one.members, other.members, {}, shape_of, shape_of)) return;
    std::map<int, int> partners;
    auto partner = other.members.begin();
    for (const int source : one.members) partners[partners[source] = *partner++] = source;
    OfferInSource(fmt::format("swap '{}' and '{}'", one.name, other.name), [&](Whence whence) {
      return Whence{partners.contains(whence.source) ? partners.at(whence.source) : whence.source,
                    whence.index};
    });
  }

  void RowsOfOne(const SourceModule& module) {
    const Shape& shape = module.weight->shape;
    for (size_t dim = 0; dim < shape.size() && !done_; ++dim) {
      const int64_t length = shape[dim];
      std::vector<RowOrder> orders = FusedOrders(length);
      for (int64_t head = 4; head <= length; head += 2) {
        // V, the last part of a fused weight, is not rotated.
        for (int64_t spared = 0; 3 * spared <= length; spared += head) {
          if (spared == 0 || length % spared == 0)
            std::ranges::move(RotaryOrders(length, head, length - spared),
                              std::back_inserter(orders));
        }
      }
      for (const RowOrder& order : orders) {
        OfferInSource(order.change + " " + AlongDim(module, dim),
                      [&](Whence whence) { return InOrder(whence, module, dim, order.rows); });
      }
    }
  }

  // The dimension along which a tensor is fused, and each source's rows there. Empty if it is not.
  std::pair<size_t, std::vector<Shape>> FusedParts(size_t at) const {
    const Shape& shape = map_.tensors[at].held.local_shape;
    for (size_t dim = 0; dim < shape.size() && !origins_[at].empty(); ++dim) {
      const auto first_of = [&](int64_t row) {
        return origins_[at][row * StrideAlong(shape, dim)];
      };
      std::map<int, Shape> by_source;
      for (int64_t row = 0; row < shape[dim]; ++row) by_source[first_of(row).source].push_back(row);
      std::set<Names> kinds;
      std::vector<Shape> parts;
      for (auto& [source, rows] : by_source) {
        if (source >= 0) kinds.insert(KeyPattern(map_.sources[source].key).parts);
        parts.push_back(std::move(rows));
      }
      if (kinds.size() == parts.size() && parts.size() > 1 && parts.size() <= 3)
        return {dim, parts};
    }
    return {};
  }

  // The parts of a fused destination in another order, joined or interleaved.
  void Regroupings() {
    std::map<std::string, std::map<size_t, std::pair<size_t, std::vector<Shape>>>> fused;
    for (size_t at = 0; at < origins_.size(); ++at) {
      const std::string& key = map_.tensors[at].held.key;
      if (auto parts = FusedParts(at); !parts.second.empty())
        fused[PatternsOf({key.ends_with(".bias") ? OwnerOfKey(key) + ".weight" : key})[0]][at] =
            std::move(parts);
    }
    for (const auto& [name, tensors] : fused) {
      const auto& [first, first_parts] = *tensors.begin();
      const std::vector<Shape>& parts = first_parts.second;
      const int64_t stride = StrideAlong(map_.tensors[first].held.local_shape, first_parts.first);
      for (int64_t groups = 1; groups <= std::ssize(parts.back()); ++groups) {
        std::vector<size_t> order(parts.size());
        std::iota(order.begin(), order.end(), 0);
        for (bool more = true; more; more = std::ranges::next_permutation(order).found) {
          Names keys;
          for (const size_t part : order)
            keys.push_back(map_.sources[origins_[first][parts[part][0] * stride].source].key);
          OfferRegrouping(tensors, order, groups,
                          groups == 1 ? "join, in this order, " + QuotedFew(PatternsOf(keys))
                                      : fmt::format("interleave, in {} groups, {}", groups,
                                                    QuotedFew(PatternsOf(keys))));
        }
      }
    }
  }

  void OfferRegrouping(const std::map<size_t, std::pair<size_t, std::vector<Shape>>>& tensors,
                       const std::vector<size_t>& order, int64_t groups,
                       const std::string& change) {
    std::map<size_t, Shape> rows;
    for (const auto& [at, fused] : tensors) {
      if (fused.second.size() != order.size()) return;
      std::vector<Shape> parts;
      for (const size_t part : order) {
        if (std::ssize(parts.emplace_back(fused.second[part])) % groups != 0) return;
      }
      rows[at] = Interleaved(parts, groups);
    }
    Offer(change, [&](size_t at, int64_t position) {
      if (!rows.contains(at)) return origins_[at][position];
      return origins_[at][InOldRow(position, map_.tensors[at].held.local_shape,
                                   tensors.at(at).first, rows.at(at))];
    });
  }

  void OtherRanks(const SourceModule& one, const SourceModule& other) {
    const int world = map_.world;
    std::vector<Shape> orders;
    for (int64_t groups = 2; groups < world; ++groups) {
      if (world % groups != 0) continue;
      Shape& order = orders.emplace_back();
      for (int rank = 0; rank < world; ++rank)
        order.push_back(rank % groups * (world / groups) + rank / groups);
    }
    for (const auto& [step, start] : {std::pair{-1, -1}, {1, 1}, {1, -1}}) {
      Shape& order = orders.emplace_back();
      for (int rank = 0; rank < world; ++rank)
        order.push_back((2 * world + start + step * rank) % world);
    }
    const Names names = &one == &other ? Names{one.name} : Names{one.name, other.name};
    for (const Shape& order : orders) {
      Offer(fmt::format("give the ranks the parts of {} that ranks {} now hold, in that order",
                        QuotedFew(names), fmt::join(order, ", ")),
            [&](size_t at, int64_t position) {
              const Whence own = origins_[at][position];
              if (!one.members.contains(own.source) && !other.members.contains(own.source))
                return own;
              const MappedTensor& tensor = map_.tensors[at];
              const MappedTensor* peer =
                  map_.Find(static_cast<int>(order[tensor.rank]), tensor.held.key);
              if (peer == nullptr) return own;
              const std::vector<Whence>& theirs = origins_[peer - map_.tensors.data()];
              return theirs.size() == origins_[at].size() ? theirs[position] : own;
            });
    }
  }

  const TraceMap& map_;
  const std::function<bool(const Mend&)>& visit_;
  // Of each tensor. Empty for one with elements that are transformed.
  std::vector<std::vector<Whence>> origins_;
  std::vector<SourceModule> modules_;
  std::set<uint64_t> seen_;
  bool done_ = false;
};

}  // namespace

void ForEachMend(const TraceMap& map, const std::function<bool(const Mend&)>& visit) {
  int64_t total = 0;
  for (const MappedTensor& tensor : map.tensors) total += tensor.size();
  if (total <= kMendedElementsMax) MendMaker(map, visit).Run();
}

}  // namespace shardcheck
