#pragma once

#include "harness/core/compare/measure.h"

namespace shardcheck {

// The vector code behind measure.h, for the best instruction set that the processor has.

// True for floats of up to 32 bits, all of which widen to float32 exactly.
inline bool HasKernels(DType dtype) {
  return Info(dtype).family == Family::kFloat && dtype != DType::kFloat64;
}

Errors MeasureWithKernels(Elements expected, Elements actual, int64_t count,
                          const Tolerance& tolerance);
NonFinite CountNonFiniteWithKernels(Elements elements, int64_t count);
void DecodeWithKernels(Elements elements, int64_t count, double* out);

}  // namespace shardcheck
