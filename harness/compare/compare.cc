#include "harness/compare/compare.h"

#include <algorithm>
#include <cmath>

#include "harness/base/errors.h"

namespace shardcheck {

Difference Compare(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance) {
  SHARDCHECK_ASSERT(expected.dtype() == actual.dtype() && expected.size() == actual.size());
  Difference difference;
  if (expected.bytes() == actual.bytes()) return difference;
  const auto is_nan = [](Number x) { return std::isnan(x.real()) || std::isnan(x.imag()); };
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (expected.Elements(i) == actual.Elements(i)) continue;
    const Number want = expected.At(i);
    const Number have = actual.At(i);
    const double error = is_nan(have - want) ? HUGE_VAL : std::abs(have - want);
    if (!tolerance.exact()) {
      if (error == 0 || (is_nan(want) && is_nan(have))) continue;
      const double allowed = tolerance.atol + tolerance.rtol * std::abs(want);
      if (std::isfinite(error) && error <= allowed) {
        difference.tolerance_used = std::max(difference.tolerance_used, error / allowed);
        continue;
      }
    }
    if (difference.count++ == 0 || error > difference.worst_error) {
      difference.worst_index = i;
      difference.worst_error = error;
    }
  }
  return difference;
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
