// The prints of tensors' lines. Equal prints only suggest that lines are equal.
#pragma once

#include "harness/checkpoint/rearranged/search.h"

namespace shardcheck::rearranged {

// One tensor, cut in one way.
struct Printed {
  int tensor = 0;
  Slicing slicing;
  // For each line. That of a line of zeros is 0.
  std::vector<uint64_t> prints;
  // Equal for the same tensor of each layer.
  uint64_t kind = 0;
};

// For each side, in the order of its tensors. Each tensor of a matrix's shape is read once.
std::array<std::vector<Printed>, 2> PrintLines(const Round& round, Lines lines, const Board& board);

// For each place in the piece's lines on one side, a print of its elements in about `lines_max` of
// those lines, in their order.
std::vector<uint64_t> PrintPlaces(const Piece& piece, int side, int64_t lines_max,
                                  const Board& board);

// The print of all the item's values.
uint64_t PrintOfAll(const Item& item, DType dtype);

}  // namespace shardcheck::rearranged
