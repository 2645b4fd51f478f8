#pragma once

#include "harness/core/compare/causes.h"

namespace shardcheck {

// "should hold row 2, but holds row 1", if every wrong row, column or equal part of the flattened
// values is another one's. Slices are matched by a 64-bit hash of their bytes.
MaybeCause FindMisplacement(const Mismatch& mismatch);

}  // namespace shardcheck
