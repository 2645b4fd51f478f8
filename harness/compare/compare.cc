#include "harness/compare/compare.h"

#include <algorithm>

#include "harness/base/errors.h"
#include "harness/compare/measure.h"

namespace shardcheck {

Difference Compare(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance) {
  SHARDCHECK_ASSERT(expected.dtype() == actual.dtype() && expected.size() == actual.size());
  const Errors errors =
      Measure({expected.dtype(), expected.bytes().data()}, {actual.dtype(), actual.bytes().data()},
              expected.size(), tolerance);
  return {errors.count, errors.absolute.index, std::max(0.0, errors.absolute.error),
          errors.tolerance_used};
}

bool HidesSwappedShards(const Tensor& expected, const Tolerance& tolerance) {
  // A few values can be close by chance, which says nothing about the tolerance.
  constexpr int64_t kElementsMin = 8;
  if (tolerance.exact() || expected.size() < kElementsMin) return false;
  std::string bytes = expected.bytes();
  const int64_t middle = expected.size() / 2 * Info(expected.dtype()).size_bytes;
  std::rotate(bytes.begin(), bytes.begin() + middle, bytes.end());
  const Tensor swapped(expected.dtype(), expected.shape(), std::move(bytes));
  return Compare(expected, swapped, ComputedTolerance(expected.dtype())).count > 0 &&
         Compare(expected, swapped, tolerance).count == 0;
}

}  // namespace shardcheck
