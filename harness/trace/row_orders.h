// The orders in which the rows of attention's and gated layers' weights are kept.
#pragma once

#include <string>
#include <vector>

#include "shardcheck/placement.h"

namespace shardcheck {

struct RowOrder {
  // What to do to the rows: "swap the halves".
  std::string change;
  // For each new row, the old one.
  Shape rows;
};

// Between the two rotary conventions, for heads of `head` rows. The rows from `rotated` on stay.
std::vector<RowOrder> RotaryOrders(int64_t length, int64_t head, int64_t rotated);

// `parts` one after another, in each of `groups` groups.
Shape Interleaved(const std::vector<Shape>& parts, int64_t groups);

// For `length` rows that may be two or three fused parts: other orders of them, and interleavings.
std::vector<RowOrder> FusedOrders(int64_t length);

}  // namespace shardcheck
