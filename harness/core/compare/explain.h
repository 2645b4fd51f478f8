#pragma once

#include <string>
#include <utility>
#include <vector>

#include "harness/core/compare/tolerance.h"
#include "harness/core/layout/assemble.h"

namespace shardcheck {

// Other tensors that the wrong values might have come from, each with its key.
using Suspects = std::vector<std::pair<std::string, const Tensor*>>;

// Whether every element that differs still has the value that a rank was given before the load.
bool NeverWritten(const Tensor& owed, const Tensor& held);

// Says what `piece` holds in place of its part of `expected`, as a predicate to follow "rank 1":
// "should hold row 2, but holds row 1". A cause is named only if it accounts for every wrong
// value; otherwise the worst value is given. Requires that the piece differs.
std::string ExplainDifference(const Tensor& expected, const Piece& piece,
                              const Tolerance& tolerance, const Suspects& suspects);

}  // namespace shardcheck
