#include "harness/checkpoint/rearranged/leftovers.h"

#include <algorithm>
#include <set>

#include "harness/checkpoint/rearranged/casts.h"
#include "harness/checkpoint/rearranged/search.h"
#include "harness/checkpoint/rearranged/tiles.h"
#include "harness/checkpoint/tools/blocks.h"

namespace shardcheck::rearranged {
namespace {

using Excuse = Leftover::Excuse;
using Leftovers = std::vector<Leftover*>;

// One layer that is dropped is lost, even if it equals another. So of keys that differ only by
// numbers, all must have a twin, but for the one that may stand for them.
void ExcuseTwins(std::vector<Leftover>& leftovers, const Board& board) {
  const std::vector<Item>& expected = board.items(kExpected);
  const auto pieces = board.PiecesByTensor(kExpected);
  Leftovers unused;
  std::set<int64_t> sizes;
  for (Leftover& one : leftovers) {
    if (one.side != kExpected || !one.whole || one.value) continue;
    unused.push_back(&one);
    sizes.insert(one.region.size());
  }
  std::multimap<uint64_t, int> used;
  std::map<std::string_view, int> used_of_pattern;
  for (int i = 0; i < board.count(kExpected); ++i) {
    if (pieces[i].empty()) continue;
    ++used_of_pattern[expected[i].pattern];
    if (sizes.contains(expected[i].size()))
      used.emplace(SampleOf(expected[i], expected[i].dtype()), i);
  }
  for (Leftover* one : unused) {
    const Item& item = expected[one->tensor()];
    if (used_of_pattern[item.pattern] > 1) continue;
    const auto [first, end] = used.equal_range(SampleOf(item, item.dtype()));
    for (auto other = first; other != end && one->twin < 0; ++other) {
      const Item& twin = expected[other->second];
      const Reading both = {&twin.values(), &item.values()};
      if (twin.type() != item.type() || twin.shape() != item.shape() ||
          MeasureAll({&both, 1}, "", nullptr)[0].count > 0)
        continue;
      one->twin = other->second;
      one->excuse = Excuse::kTwin;
    }
  }
}

// Values cannot tell which constant is which, so those of one value are only counted.
class ConstantLedger {
 public:
  ConstantLedger(Leftovers parts, const Board& board) : parts_(std::move(parts)), board_(board) {}

  // The narrowest match comes first, so that what remains is where the fault is.
  void Balance(bool are_zeros) {
    const auto numbers = [&](const Leftover* one) { return ItemOf(*one).name.numbers; };
    const auto key = [&](const Leftover* one) {
      return std::pair(ItemOf(*one).key(), one->region.size());
    };
    CancelEqualSums(key);
    CancelEqualSums(numbers);
    CancelEqualSums([](const Leftover* /*one*/) { return 0; });
    for (const bool with_parts : {false, true}) {
      CancelPairs(with_parts,
                  [&](const Leftover* one) { return std::pair(one->region.size(), numbers(one)); });
      CancelPairs(with_parts, [](const Leftover* one) { return one->region.size(); });
    }
    CancelEqualSums(numbers);
    CancelEqualSums([](const Leftover* /*one*/) { return 0; });
    CancelWithParts();
    for (const Leftovers& group :
         are_zeros ? GroupBy(Open(false), numbers) : std::vector<Leftovers>()) {
      const auto [have, want] = Sums(group);
      // Zeros may be padded like any other values.
      if (have > 0 && want > 0 && (have > want || group.size() == 2)) Cancel(group);
    }
  }

 private:
  const Item& ItemOf(const Leftover& one) const { return board_.items(one.side)[one.tensor()]; }

  Leftovers Open(bool with_parts) const {
    Leftovers open = parts_;
    std::erase_if(open, [&](const Leftover* one) {
      return one->excuse != Excuse::kNone || !(one->whole || with_parts);
    });
    return open;
  }

  static std::array<int64_t, 2> Sums(const Leftovers& group) {
    std::array<int64_t, 2> sums = {};
    for (const Leftover* one : group) sums[one->side] += one->region.size();
    return sums;
  }

  static void Cancel(const Leftovers& group) {
    for (Leftover* one : group) one->excuse = Excuse::kConstant;
  }

  template <typename KeyOf>
  void CancelEqualSums(const KeyOf& key_of) {
    for (const Leftovers& group : GroupBy(Open(false), key_of)) {
      if (const auto [have, want] = Sums(group); have == want) Cancel(group);
    }
  }

  // Requires keys that include the size. The most alike names pair first.
  template <typename KeyOf>
  void CancelPairs(bool with_parts, const KeyOf& key_of) {
    constexpr size_t kWeighedMax = 16;
    for (const Leftovers& group : GroupBy(Open(with_parts), key_of)) {
      std::array<Leftovers, 2> sides;
      for (auto one = group.rbegin(); one != group.rend(); ++one)
        sides[(*one)->side].push_back(*one);
      if (sides[0].size() > sides[1].size()) std::swap(sides[0], sides[1]);
      for (auto one = sides[0].rbegin(); one != sides[0].rend(); ++one) {
        Leftovers& others = sides[1];
        const auto weighed = static_cast<int64_t>(std::min(others.size(), kWeighedMax));
        const auto best = std::ranges::max_element(
            others.rbegin(), others.rbegin() + weighed, {}, [&](const Leftover* other) {
              return std::pair(other->whole, Likeness(ItemOf(**one).key(), ItemOf(*other).key()));
            });
        if (!(*one)->whole && !(*best)->whole) continue;
        Cancel({*one, *best});
        others.erase(std::next(best).base());
      }
    }
  }

  // The constant parts of one fused tensor against whole tensors that add up to exactly as much.
  void CancelWithParts() {
    Leftovers parts = Open(true);
    std::erase_if(parts, [](const Leftover* one) { return one->whole; });
    const auto tensor = [](const Leftover* one) { return std::pair(one->side, one->tensor()); };
    const Leftovers wholes = Open(false);
    for (Leftovers group : GroupBy(parts, tensor)) {
      const int side = group[0]->side;
      const Coordinates& numbers = ItemOf(*group[0]).name.numbers;
      int64_t missing = Sums(group)[side];
      for (Leftover* whole : wholes) {
        const Coordinates& theirs = ItemOf(*whole).name.numbers;
        const auto [ours_end, theirs_end] = std::ranges::mismatch(numbers, theirs);
        if (whole->side == side || whole->excuse != Excuse::kNone ||
            whole->region.size() > missing || ours_end != numbers.end())
          continue;
        group.push_back(whole);
        missing -= whole->region.size();
      }
      if (missing == 0) Cancel(group);
    }
  }

  Leftovers parts_;
  const Board& board_;
};

void ExcuseConstants(std::vector<Leftover>& leftovers, const Board& board) {
  std::map<std::string, Leftovers> by_value;
  std::map<std::string_view, const ElementType*> types;
  std::set<std::string> actual_values;
  for (Leftover& one : leftovers) {
    const Item& item = board.items(one.side)[one.tensor()];
    std::string value = one.value.value_or("");
    if (one.side == kActual && one.value) {
      types.emplace(item.type()->name, item.type());
      actual_values.insert(value);
    }
    // A cast may also round different values to one, as it does a norm that is hardly trained.
    for (const auto& [name, type] : types) {
      if (one.side == kActual || actual_values.contains(value) || type == item.type() ||
          !MayCast(item, *type))
        continue;
      const std::optional<std::string> cast = OnlyValue(item, one.region, type->dtype);
      if (cast && actual_values.contains(SpellValue(*cast, *type)))
        value = SpellValue(*cast, *type);
    }
    if (!value.empty()) by_value[value].push_back(&one);
  }
  for (auto& [value, parts] : by_value)
    ConstantLedger(std::move(parts), board).Balance(value == "0");
}

// A run that is a few constants end to end, as joined norms and biases are, becomes one for each.
std::vector<Piece> SplitIntoConstants(const Piece& region, const Item& item) {
  constexpr int64_t kElementsMax = 1 << 20;
  constexpr size_t kConstantsMax = 64;
  if (item.constant || region.slicing[0].lines() > 1 || region.places.size() > 1 ||
      region.size() > kElementsMax)
    return {region};
  const int64_t width = item.values().width();
  const int64_t first = region.First(0);
  std::vector<Piece> parts;
  std::string bytes = ReadAs(item, item.dtype(), first, std::min<int64_t>(2, region.size()));
  if (region.size() < 2 || bytes.compare(0, width, bytes, width, width) != 0) return {region};
  bytes = ReadAs(item, item.dtype(), first, region.size());
  for (int64_t start = 0, end = 1; start < region.size(); start = end++) {
    while (end < region.size() &&
           bytes.compare(end * width, width, bytes, start * width, width) == 0)
      ++end;
    if (end - start < 2 || parts.size() == kConstantsMax) return {region};
    parts.emplace_back(region).places = {{{first + start, first + start}, end - start}};
  }
  return parts;
}

// Whether the region is the last rows or columns of its tensor, or of each matrix in it.
bool ComesLast(const Piece& region, const Item& item) {
  const Shape dims = item.Dims();
  const int64_t matrix = dims.size() < 2 ? item.size() : dims.back() * dims[dims.size() - 2];
  const Slicing& slicing = region.slicing[0];
  for (const Run& lines : region.lines) {
    for (const Run& places : region.places) {
      const int64_t last = slicing.Start(lines.start[0] + lines.count - 1) +
                           (places.start[0] + places.count - 1) * slicing.inner;
      if ((last + 1) % matrix != 0) return false;
    }
  }
  return true;
}

}  // namespace

std::vector<Leftover> FindLeftovers(const Board& board) {
  std::vector<Leftover> leftovers;
  for (const int side : {kActual, kExpected}) {
    const auto pieces = board.PiecesByTensor(side);
    for (int i = 0; i < board.count(side); ++i) {
      const Item& item = board.items(side)[i];
      for (const Piece& rest : RestOf(pieces[i], side, i, item.size())) {
        for (Piece& region : SplitIntoConstants(rest, item)) {
          const bool whole = region.size() == item.size();
          Leftover& one =
              leftovers.emplace_back(Leftover{side, std::move(region), whole, !pieces[i].empty()});
          const std::optional<std::string> bytes = item.constant
                                                       ? ReadAs(item, item.dtype(), 0, 1)
                                                       : OnlyValue(item, one.region, item.dtype());
          if (bytes) one.value = SpellValue(*bytes, *item.type());
        }
      }
    }
  }
  ExcuseTwins(leftovers, board);
  ExcuseConstants(leftovers, board);
  for (Leftover& one : leftovers) {
    if (one.excuse == Excuse::kNone && one.beside_pieces && one.value == "0" &&
        (one.side == kActual || ComesLast(one.region, board.items(kExpected)[one.tensor()])))
      one.excuse = Excuse::kPadding;
  }
  return leftovers;
}

}  // namespace shardcheck::rearranged
