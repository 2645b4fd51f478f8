#pragma once

#include <cstdint>

#include "harness/core/compare/measure.h"
#include "harness/core/compare/tolerance.h"
#include "harness/core/tensor/tensor.h"

namespace shardcheck {

struct Difference {
  // Elements outside the tolerance.
  int64_t count = 0;
  // The one of those with the largest error.
  int64_t worst_index = 0;
  double worst_error = 0;
  // The largest part of its allowance that an accepted element used, from 0 to 1.
  double tolerance_used = 0;
};

// Both read a block at a time, and require equal dtypes and sizes. Within a tolerance, a NaN equals
// any NaN.
Errors Measure(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance);
Difference Compare(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance);

// Whether `tolerance` would accept `expected` with its two halves exchanged, though they differ.
bool HidesSwappedShards(const Tensor& expected, const Tolerance& tolerance);

}  // namespace shardcheck
