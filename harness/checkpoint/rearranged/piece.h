// The terms in which one checkpoint's tensors are laid over another's.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/trace/key_names.h"

namespace shardcheck::rearranged {

// The sides, in the order that a Patch has them.
inline constexpr int kActual = 0;
inline constexpr int kExpected = 1;

// A tensor that has values.
struct Item {
  explicit Item(const Entry& entry);

  const std::string& key() const { return entry->key; }
  const ElementType* type() const { return entry->tensor()->type; }
  const TensorSource& values() const { return entry->tensor()->values(); }
  DType dtype() const { return values().dtype(); }
  const Shape& shape() const { return values().shape(); }
  int64_t size() const { return values().size(); }
  // The shape without its ones.
  Shape Dims() const;

  const Entry* entry;
  KeyPattern name;
  // "layers.*.w1".
  std::string pattern;
  // Whether it has several elements, and all are equal.
  bool constant = false;
};

// Cuts a tensor of the shape [outer, length, inner] into *lines* along its middle dimension. They
// are rows if `inner` is 1, and otherwise columns.
struct Slicing {
  // The whole tensor as one line.
  static Slicing Flat(int64_t size) { return {1, size, 1}; }

  int64_t lines() const { return outer * inner; }
  bool is_rows() const { return inner == 1; }
  // The row-major position of a line's first element. The others follow, `inner` apart.
  int64_t Start(int64_t line) const { return line / inner * length * inner + line % inner; }
  auto operator<=>(const Slicing&) const = default;

  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

// Consecutive numbers on one side that go with consecutive numbers on the other.
struct Run {
  std::array<int64_t, 2> start;
  int64_t count;
  auto operator<=>(const Run&) const = default;
};
using Runs = std::vector<Run>;

// The part of `sorted` whose `key_of` is `key`. Clang 14 cannot compile std::ranges::equal_range.
template <typename Value, typename Key, typename KeyOf>
std::span<const Value> EqualSpan(std::span<const Value> sorted, const Key& key,
                                 const KeyOf& key_of) {
  return {std::ranges::lower_bound(sorted, key, {}, key_of),
          std::ranges::upper_bound(sorted, key, {}, key_of)};
}

// Appends `run`, as part of the last one if it continues that.
void Append(Runs& runs, const Run& run);
int64_t CountOf(const Runs& runs);
// At most `count` of the pairs, from pair number `first` on.
Runs Slice(const Runs& runs, int64_t first, int64_t count);
int64_t LowestOf(const Runs& runs, int side);

// Elements of one tensor of ACTUAL that are copies of elements of one of EXPECTED: in each pair of
// `lines`, each pair of `places`. Both rise on ACTUAL's side.
struct Piece {
  // One whose `places` are row-major positions in the two tensors.
  static Piece Flat(std::array<int, 2> tensors, std::array<int64_t, 2> sizes, Runs places);

  int64_t size() const { return CountOf(lines) * CountOf(places); }
  bool is_transposed() const { return slicing[0].is_rows() != slicing[1].is_rows(); }
  // The lowest row-major position that it has on one side.
  int64_t First(int side) const;

  // Positions among each side's items.
  std::array<int, 2> tensor = {};
  std::array<Slicing, 2> slicing;
  Runs lines;
  Runs places;
  // Whether another tensor of EXPECTED would have done as well.
  bool guessed = false;
};

// The pieces of one tensor of ACTUAL. They do not overlap there.
using Placement = std::vector<Piece>;
int64_t CountOf(const Placement& placement);

// The piece as pairs of row-major positions. Empty if that takes over `lattices_max`.
std::vector<Lattice> Fold(const Piece& piece, size_t lattices_max);

// The elements of a tensor that none of `pieces` has on `side`, as pieces whose sides are equal.
std::vector<Piece> RestOf(const std::vector<const Piece*>& pieces, int side, int tensor,
                          int64_t size);

}  // namespace shardcheck::rearranged
