#include "harness/core/compare/compare.h"

#include <algorithm>

#include "harness/core/base/errors.h"
#include "harness/core/layout/layout.h"

namespace shardcheck {

Errors Measure(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance) {
  SHARDCHECK_ASSERT(expected.dtype() == actual.dtype() && expected.size() == actual.size());
  Errors errors;
  EveryBlockOf(expected, [&](int64_t start, int64_t count) {
    errors.Include(Measure({expected.dtype(), expected.Block(start, count).data()},
                           {actual.dtype(), actual.Block(start, count).data()}, count, tolerance),
                   start);
    return true;
  });
  return errors;
}

Difference Compare(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance) {
  const Errors errors = Measure(expected, actual, tolerance);
  return {errors.count, errors.absolute.index, std::max(0.0, errors.absolute.error),
          errors.tolerance_used};
}

bool HidesSwappedShards(const Tensor& expected, const Tolerance& tolerance) {
  // A few values can be close by chance, which says nothing about the tolerance.
  constexpr int64_t kElementsMin = 8;
  if (tolerance.exact() || expected.size() < kElementsMin) return false;
  const int64_t middle = expected.size() / 2;
  Indices halves({middle, expected.size() - middle});
  halves.Append({0, middle});
  const Tensor swapped = Extract(expected, {{expected.size()}, {halves}});
  return Compare(expected, swapped, ComputedTolerance(expected.dtype())).count > 0 &&
         Compare(expected, swapped, tolerance).count == 0;
}

}  // namespace shardcheck
