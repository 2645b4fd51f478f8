// What no piece has, and whether each part of that is harmless.
#pragma once

#include "harness/checkpoint/rearranged/board.h"

namespace shardcheck::rearranged {

struct Leftover {
  enum class Excuse : uint8_t {
    kNone,
    // Zeros beside a tensor's values. In EXPECTED they must come last.
    kPadding,
    // The other side has as many elements of this one value left.
    kConstant,
    // A tensor of EXPECTED that equals a placed one, as a tied head does.
    kTwin,
  };

  int tensor() const { return region.tensor[0]; }

  int side;
  // Its sides are equal.
  Piece region;
  // Whether it is all of its tensor.
  bool whole = false;
  // Whether other elements of its tensor are placed.
  bool beside_pieces = false;
  // Set if all its elements are equal.
  std::optional<std::string> value;
  Excuse excuse = Excuse::kNone;
  // For kTwin, the other tensor.
  int twin = -1;
};

// In the order of each side's tensors.
std::vector<Leftover> FindLeftovers(const Board& board);

}  // namespace shardcheck::rearranged
