#pragma once

#include <cstdint>

#include "harness/core/compare/tolerance.h"
#include "harness/core/tensor/tensor.h"

namespace shardcheck {

// Consecutive elements in memory, aligned to their width.
struct Elements {
  DType dtype;
  const char* bytes;
};

struct WorstError {
  // Negative while no element is wrong, and infinite where either value is not finite.
  double error = -1;
  // The first element with that error.
  int64_t index = 0;

  void Include(double other_error, int64_t other_index);
  bool operator==(const WorstError&) const = default;
};

// The elements that are outside a tolerance.
struct Errors {
  int64_t count = 0;
  int64_t first = INT64_MAX;
  WorstError absolute;
  // To the expected value.
  WorstError relative;
  // In steps between neighbouring values of the coarser dtype. Complex numbers have 0.
  WorstError ulp;
  // The largest part of its allowance that an accepted element used, from 0 to 1.
  double tolerance_used = 0;

  // Adds the errors of elements that start at `offset`. The order of parts does not matter.
  void Include(const Errors& part, int64_t offset);
};

// The dtypes may differ. Without a tolerance, elements of one dtype must have equal bits, and
// elements of two the same value and sign. In all other cases a NaN equals any NaN.
Errors Measure(Elements expected, Elements actual, int64_t count, const Tolerance& tolerance);

struct NonFinite {
  int64_t nan = 0;
  int64_t infinite = 0;
  bool operator==(const NonFinite&) const = default;
};

NonFinite CountNonFinite(Elements elements, int64_t count);

// The values as doubles. A complex element gives two.
std::vector<double> Decode(Elements elements, int64_t count);

// One element at a time. These serve the dtypes that have no kernel, and check those that do.
// The kernels find `tolerance_used` to a few parts in a million. They keep an earlier element as
// the worst, absolutely or relatively, if a later one beats it by less than a part in a million.
// All else they find exactly.
Errors MeasureSlowly(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance);
NonFinite CountNonFiniteSlowly(const Tensor& tensor);

// The float dtype with fewer digits, or the only one that is a float, or else `expected`.
DType Coarser(DType expected, DType actual);

}  // namespace shardcheck
