#include "harness/core/compare/measure.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "harness/core/compare/kernels.h"

namespace shardcheck {
namespace {

// Unlike a double, an x87 or quad long double holds every 64-bit integer.
using Wide = std::complex<long double>;

Wide WideAt(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() != DType::kInt64 && tensor.dtype() != DType::kUInt64) return tensor.At(index);
  uint64_t bits = 0;
  std::memcpy(&bits, tensor.Elements(index).data(), sizeof(bits));
  if (tensor.dtype() == DType::kUInt64) return static_cast<long double>(bits);
  return static_cast<long double>(static_cast<int64_t>(bits));
}

bool IsNan(Wide value) { return std::isnan(value.real()) || std::isnan(value.imag()); }

// How many values of the dtype lie from zero up to `value`; a fraction where it is between two.
template <typename Real>
Real Ordinal(Real value, const DTypeInfo& info) {
  const int exponent_min = 2 - (1 << (info.exponent_bits - 1));
  const int exponent = value == 0 ? exponent_min : std::max(std::ilogb(value), exponent_min);
  const Real binades = std::ldexp(static_cast<Real>(exponent - exponent_min), info.mantissa_bits);
  return std::copysign(binades + std::ldexp(std::abs(value), info.mantissa_bits - exponent), value);
}

double UlpDistance(Wide expected, Wide actual, const DTypeInfo& info) {
  if (info.family == Family::kComplex) return 0;
  if (info.family != Family::kFloat) return static_cast<double>(std::abs(actual - expected));
  if (info.dtype == DType::kFloat64) {
    return static_cast<double>(
        std::abs(Ordinal(actual.real(), info) - Ordinal(expected.real(), info)));
  }
  return std::abs(Ordinal(static_cast<double>(actual.real()), info) -
                  Ordinal(static_cast<double>(expected.real()), info));
}

double Distance(const Tensor& expected, const Tensor& actual, int64_t index) {
  const double rounded = std::abs(actual.At(index) - expected.At(index));
  // Large integers that differ can round to one double.
  const bool integers = Info(expected.dtype()).mantissa_bits == 0 || rounded == 0;
  if (!integers) return rounded;
  return static_cast<double>(std::abs(WideAt(actual, index) - WideAt(expected, index)));
}

Tensor Copied(Elements elements, int64_t count) {
  const size_t size = count * Info(elements.dtype).size_bytes;
  return {elements.dtype, {count}, std::string(elements.bytes, size)};
}

}  // namespace

void WorstError::Include(double other_error, int64_t other_index) {
  if (other_error > error || (other_error == error && other_error >= 0 && other_index < index)) {
    *this = {other_error, other_index};
  }
}

void Errors::Include(const Errors& part, int64_t offset) {
  tolerance_used = std::max(tolerance_used, part.tolerance_used);
  if (part.count == 0) return;
  count += part.count;
  first = std::min(first, part.first + offset);
  absolute.Include(part.absolute.error, part.absolute.index + offset);
  relative.Include(part.relative.error, part.relative.index + offset);
  ulp.Include(part.ulp.error, part.ulp.index + offset);
}

DType Coarser(DType expected, DType actual) {
  const int digits = Info(actual).mantissa_bits;
  const int expected_digits = Info(expected).mantissa_bits;
  return digits > 0 && (expected_digits == 0 || digits < expected_digits) ? actual : expected;
}

Errors MeasureSlowly(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance) {
  const bool same_dtype = expected.dtype() == actual.dtype();
  const DTypeInfo& coarser = Info(Coarser(expected.dtype(), actual.dtype()));
  Errors errors;
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (same_dtype && expected.Elements(i) == actual.Elements(i)) continue;
    const Wide want = WideAt(expected, i);
    const Wide have = WideAt(actual, i);
    if (!same_dtype || !tolerance.exact()) {
      const bool same_sign = std::signbit(want.real()) == std::signbit(have.real());
      if (IsNan(want) && IsNan(have)) continue;
      if (want == have && (same_sign || !tolerance.exact())) continue;
    }
    const double error = Distance(expected, actual, i);
    if (!std::isfinite(error)) {
      errors.Include({1, 0, {HUGE_VAL}, {HUGE_VAL}, {HUGE_VAL}}, i);
      continue;
    }
    const double magnitude = std::abs(expected.At(i));
    const double allowed = tolerance.atol + tolerance.rtol * magnitude;
    if (!tolerance.exact() && error <= allowed) {
      errors.tolerance_used = std::max(errors.tolerance_used, error / allowed);
      continue;
    }
    const double relative = error == 0 ? 0 : error / magnitude;
    errors.Include({1, 0, {error}, {relative}, {UlpDistance(want, have, coarser)}}, i);
  }
  return errors;
}

NonFinite CountNonFiniteSlowly(const Tensor& tensor) {
  NonFinite counts;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const Number value = tensor.At(i);
    if (IsNan(value)) {
      ++counts.nan;
    } else if (std::isinf(value.real()) || std::isinf(value.imag())) {
      ++counts.infinite;
    }
  }
  return counts;
}

Errors Measure(Elements expected, Elements actual, int64_t count, const Tolerance& tolerance) {
  const size_t size = count * Info(expected.dtype).size_bytes;
  if (expected.dtype == actual.dtype && std::memcmp(expected.bytes, actual.bytes, size) == 0) {
    return {};
  }
  if (HasKernels(expected.dtype) && HasKernels(actual.dtype)) {
    return MeasureWithKernels(expected, actual, count, tolerance);
  }
  return MeasureSlowly(Copied(expected, count), Copied(actual, count), tolerance);
}

NonFinite CountNonFinite(Elements elements, int64_t count) {
  if (Info(elements.dtype).mantissa_bits == 0) return {};
  if (HasKernels(elements.dtype)) return CountNonFiniteWithKernels(elements, count);
  return CountNonFiniteSlowly(Copied(elements, count));
}

std::vector<double> Decode(Elements elements, int64_t count) {
  std::vector<double> values;
  if (HasKernels(elements.dtype)) {
    values.resize(count);
    DecodeWithKernels(elements, count, values.data());
    return values;
  }
  const Tensor tensor = Copied(elements, count);
  for (int64_t i = 0; i < count; ++i) {
    values.push_back(tensor.At(i).real());
    if (Info(elements.dtype).family == Family::kComplex) values.push_back(tensor.At(i).imag());
  }
  return values;
}

}  // namespace shardcheck
