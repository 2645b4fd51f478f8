// What is known so far of where ACTUAL's elements come from. The ways of finding that only make
// proposals. Nothing is placed until all its values have been compared.
#pragma once

#include <map>

#include "harness/checkpoint/rearranged/piece.h"
#include "harness/checkpoint/tools/result.h"

namespace shardcheck::rearranged {

// The tensors that one attempt may pair, by their positions on each side. ACTUAL's have `dtype`.
struct Round {
  std::array<std::vector<int>, 2> tensors;
  DType dtype;
};

class Board {
 public:
  // The entries must outlive the board. It orders each side by the numbers in its keys.
  Board(const std::array<std::vector<const Entry*>, 2>& entries, OnProgress progress);

  const std::vector<Item>& items(int side) const { return items_[side]; }
  int count(int side) const { return static_cast<int>(items_[side].size()); }
  const Item& ItemOf(const Piece& piece, int side) const {
    return items_[side][piece.tensor[side]];
  }
  const Placement& placement(int actual) const { return placements_[actual]; }
  std::vector<const Piece*> Pieces() const;
  // For each tensor of one side, the pieces that it has a part in.
  std::vector<std::vector<const Piece*>> PiecesByTensor(int side) const;
  // Whether nothing but zeros is left to place in a tensor of ACTUAL.
  bool IsSettled(int actual) const { return settled_[actual]; }
  // The tensors of EXPECTED that the settled ones do not use up.
  std::vector<int> OpenSources() const;
  void Report(std::string_view activity, int64_t done, int64_t total) const;

  // For each piece, whether every one of its elements is a copy.
  std::vector<bool> Verify(const std::vector<const Piece*>& pieces) const;
  std::vector<bool> Verify(const std::vector<Placement>& placements) const;
  // Whether it leaves nothing but zeros of its tensor. Requires that it is not empty.
  bool Settles(const Placement& placement) const;
  // Requires a placement that is verified, and not empty.
  void Place(Placement verified);
  // Places those that are true, and cover more than their tensor's placement does.
  void Offer(std::vector<Placement> proposals);

 private:
  std::array<std::vector<Item>, 2> items_;
  std::vector<Placement> placements_;
  std::vector<bool> settled_;
  OnProgress progress_;
};

// The values, in groups of equal `key_of`. Both keep their order.
template <typename Value, typename KeyOf>
std::vector<std::vector<Value>> GroupBy(const std::vector<Value>& values, const KeyOf& key_of) {
  std::map<std::decay_t<decltype(key_of(values[0]))>, size_t> places;
  std::vector<std::vector<Value>> groups;
  for (const Value& value : values) {
    const auto [place, is_new] = places.try_emplace(key_of(value), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(value);
  }
  return groups;
}

}  // namespace shardcheck::rearranged
