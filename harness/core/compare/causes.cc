#include "harness/core/compare/causes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>

#include "harness/core/base/errors.h"
#include "harness/core/base/interrupt.h"
#include "harness/core/compare/misplaced.h"
#include "harness/core/compare/repeated.h"

namespace shardcheck {
namespace {

// With fewer wrong values than this, a cause must also hold for the right ones.
constexpr int64_t kEvidenceMin = 4;
constexpr const char* kInPart = " where it differs";

// Calls `holds(start, count)` for blocks from `start` until it is false. Blocks begin small, since
// most guesses fail at once.
template <typename Holds>
bool EveryBlock(int64_t start, int64_t size, int64_t block_max, Holds holds) {
  for (int64_t block = 16; start < size; block *= 8) {
    ThrowIfInterrupted();
    block = std::min({block, block_max, size - start});
    if (!holds(start, block)) return false;
    start += block;
  }
  return true;
}

std::vector<double> DecodeRange(const TensorSource& source, int64_t start, int64_t count) {
  return Decode({source.dtype(), source.Read(start, count).bytes().data()}, count);
}

enum class Reach : uint8_t { kNone, kWrongValues, kAllValues };

// How far `explains(expected, actual)` holds.
template <typename Explains>
Reach Test(const Mismatch& mismatch, Explains explains) {
  constexpr int64_t kBlockElements = 1 << 16;
  const Tolerance& tolerance = mismatch.tolerance;
  int64_t wrong = 0;
  bool all = true;
  const auto holds = [&](int64_t start, int64_t count) {
    const std::vector<double> expected = DecodeRange(mismatch.expected, start, count);
    const std::vector<double> actual = DecodeRange(mismatch.actual, start, count);
    if (expected.size() != actual.size()) return false;
    // A complex value has two parts, and a cause must explain both.
    const size_t parts = expected.size() / count;
    for (size_t value = 0; value < expected.size(); value += parts) {
      bool right = true;
      bool explained = true;
      for (size_t i = value; i < value + parts; ++i) {
        const double want = expected[i];
        const double have = actual[i];
        if (std::isnan(want) && std::isnan(have)) continue;
        right = right &&
                (want == have
                     ? !tolerance.exact() || std::signbit(want) == std::signbit(have)
                     : std::abs(have - want) - tolerance.rtol * std::abs(want) <= tolerance.atol);
        explained = explained && explains(want, have);
      }
      if (!right && !explained) return false;
      wrong += right ? 0 : 1;
      all = all && explained;
    }
    return true;
  };
  const int64_t first = mismatch.errors.first;
  if (!EveryBlock(first, mismatch.actual.size(), kBlockElements, holds)) return Reach::kNone;
  // Doubles hide some differences: those of NaNs, and of the largest integers.
  if (wrong < mismatch.errors.count) return Reach::kNone;
  EveryBlock(0, first, kBlockElements,
             [&](int64_t start, int64_t count) { return all && holds(start, count); });
  return all ? Reach::kAllValues : Reach::kWrongValues;
}

MaybeCause Claim(const Mismatch& mismatch, Reach reach, const std::string& cause) {
  if (reach == Reach::kAllValues) return cause;
  if (reach == Reach::kNone || mismatch.errors.count < kEvidenceMin) return std::nullopt;
  return cause + kInPart;
}

MaybeCause Blank(const Mismatch& mismatch) {
  if (mismatch.errors.absolute.error == 0) return "differs only in the signs of zeros";
  const auto claim = [](Reach reach, const std::string& cause) -> MaybeCause {
    if (reach == Reach::kNone) return std::nullopt;
    return reach == Reach::kAllValues ? cause : cause + kInPart;
  };
  if (mismatch.actual.dtype() == DType::kBool) return std::nullopt;
  if (MaybeCause zeros =
          claim(Test(mismatch, [](double, double have) { return have == 0; }), "holds zeros")) {
    return zeros;
  }
  return claim(Test(mismatch, [](double, double have) { return std::isnan(have); }), "holds NaN");
}

// Rounds as DecodeFloat(EncodeFloat(value)) does, but in a few instructions: adding a power of two
// that is large enough pushes the unwanted digits out of a double.
class Rounder {
 public:
  explicit Rounder(DType dtype)
      : shift_(std::ldexp(1.5, 52 - Info(dtype).mantissa_bits)),
        normal_min_(std::ldexp(1, 2 - (1 << (Info(dtype).exponent_bits - 1)))),
        limit_(4 / normal_min_) {}

  double operator()(double value) const {
    if (!(std::abs(value) < limit_)) return value * HUGE_VAL;
    const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & 0x7FFULL << 52);
    const double large = std::max(binade, normal_min_) * shift_;
    const double rounded = (value + large) - large;
    return std::abs(rounded) < limit_ ? rounded : value * HUGE_VAL;
  }

 private:
  double shift_;
  double normal_min_;
  double limit_;
};

MaybeCause Rounded(const Mismatch& mismatch) {
  if (Info(mismatch.expected.dtype()).mantissa_bits == 0) return std::nullopt;
  const DType stored = mismatch.actual.dtype();
  const bool narrows = Info(stored).family == Family::kFloat && stored != DType::kFloat64;
  const Rounder store(narrows ? stored : DType::kFloat32);
  const std::array<DType, 4> dtypes = {stored, DType::kBFloat16, DType::kFloat16, DType::kFloat32};
  for (const DType narrow : dtypes) {
    if (Info(narrow).family != Family::kFloat || narrow == DType::kFloat64) continue;
    const Rounder round(narrow);
    const Reach reach = Test(mismatch, [&](double want, double have) {
      return have == (narrows ? store(round(want)) : round(want));
    });
    const std::string cause = fmt::format("holds the right values rounded {} {}",
                                          narrow == stored ? "to" : "through", Info(narrow).name);
    if (MaybeCause claim = Claim(mismatch, reach, cause)) return claim;
  }
  return std::nullopt;
}

// The factors to try: a whole number or its inverse, and then the best fit, which needs evidence
// because one value is a multiple of any other.
std::vector<double> GuessFactors(const Mismatch& mismatch) {
  const int64_t first = mismatch.errors.first;
  const int64_t count = std::min<int64_t>(4096, mismatch.actual.size() - first);
  const std::vector<double> expected = DecodeRange(mismatch.expected, first, count);
  const std::vector<double> actual = DecodeRange(mismatch.actual, first, count);
  double product = 0;
  double square = 0;
  int64_t evidence = 0;
  for (size_t i = 0; i < std::min(expected.size(), actual.size()); ++i) {
    if (expected[i] == actual[i] || !std::isfinite(expected[i] * actual[i])) continue;
    product += expected[i] * actual[i];
    square += expected[i] * expected[i];
    evidence += expected[i] != expected[0] ? 1 : 0;
  }
  const double ratio = product / square;
  if (!std::isfinite(ratio) || ratio == 0) return {};
  std::vector factors = {std::abs(ratio) >= 1 ? std::round(ratio) : 1 / std::round(1 / ratio)};
  if (evidence >= 2 * kEvidenceMin) factors.push_back(ratio);
  return factors;
}

MaybeCause Scaled(const Mismatch& mismatch) {
  const DTypeInfo& info = Info(Coarser(mismatch.expected.dtype(), mismatch.actual.dtype()));
  const bool rounds = info.mantissa_bits > 0;
  const double step = rounds ? std::ldexp(1.25, -info.mantissa_bits) : 0;
  const double step_min = rounds ? std::ldexp(step, 2 - (1 << (info.exponent_bits - 1))) : 0;
  for (const double factor : GuessFactors(mismatch)) {
    // A factor this close to 1 would fit any rounding error, and a huge one any outlier.
    if (std::abs(factor - 1) <= std::min(0.25, 4 * step)) continue;
    if (mismatch.errors.count < kEvidenceMin && std::abs(std::ilogb(factor)) > 5) continue;
    const Reach reach = Test(mismatch, [&](double want, double have) {
      return want == 0
                 ? have == 0
                 : std::abs(have - want * factor) - step * std::abs(want * factor) <= step_min;
    });
    const std::string cause = fmt::format("holds the right values times {:.4g}", factor);
    if (MaybeCause claim = Claim(mismatch, reach, cause + " (scaled)")) return claim;
  }
  return std::nullopt;
}

MaybeCause Resembles(const Mismatch& mismatch) {
  for (const Lookalike& lookalike : mismatch.lookalikes) {
    if (Agree(lookalike.values, mismatch.actual, mismatch.tolerance)) return lookalike.cause;
  }
  return std::nullopt;
}

int64_t CountNonZero(const TensorSource& source) {
  int64_t count = 0;
  EveryBlock(0, source.size(), 1 << 16, [&](int64_t start, int64_t size) {
    for (const double value : DecodeRange(source, start, size)) count += value != 0 ? 1 : 0;
    return true;
  });
  return count;
}

// The first values of `large` that have the shape of `small`: a corner, or else a run.
std::optional<TensorSource> Corner(const TensorSource& large, const TensorSource& small) {
  if (small.size() == 0 || small.size() >= large.size()) return std::nullopt;
  if (large.shape().size() != small.shape().size()) return large.View(0, {{0, small.size(), 1}});
  std::vector<Extent> extents = RowMajor(large.shape());
  for (size_t dim = 0; dim < extents.size(); ++dim) {
    if (small.shape()[dim] > extents[dim].size) return std::nullopt;
    extents[dim].size = small.shape()[dim];
  }
  return large.View(0, extents);
}

}  // namespace

bool Agree(const TensorSource& expected, const TensorSource& actual, const Tolerance& tolerance) {
  SHARDCHECK_ASSERT(expected.size() == actual.size());
  const int64_t block = std::max(expected.BlockElements(), actual.BlockElements());
  return EveryBlock(0, expected.size(), block, [&](int64_t start, int64_t count) {
    return Measure({expected.dtype(), expected.Read(start, count).bytes().data()},
                   {actual.dtype(), actual.Read(start, count).bytes().data()}, count, tolerance)
               .count == 0;
  });
}

bool AreVaried(const TensorSource& source, int64_t start, int64_t count) {
  constexpr int64_t kSampleElements = 64;
  const Tensor sample = source.Read(start, std::min(count, kSampleElements));
  std::set<std::string_view> distinct;
  for (int64_t i = 0; i < sample.size(); ++i) distinct.insert(sample.Elements(i));
  return 2 * std::ssize(distinct) > std::max<int64_t>(2, sample.size());
}

Lookalike Transposed(const TensorSource& matrix) {
  const Shape& shape = matrix.shape();
  return {"holds the values of the transposed tensor",
          matrix.View(0, {{0, shape.at(1), 1}, {0, shape.at(0), shape.at(1)}})};
}

MaybeCause FindCause(const Mismatch& mismatch) {
  SHARDCHECK_ASSERT(mismatch.errors.count > 0);
  for (const auto test : {Blank, Resembles, Rounded, FindMisplacement, Scaled}) {
    if (MaybeCause cause = test(mismatch)) return cause;
  }
  return std::nullopt;
}

MaybeCause FindShapeCause(const TensorSource& expected, const TensorSource& actual,
                          const Tolerance& tolerance) {
  const Shape& shape = expected.shape();
  if (shape.size() == 2 && actual.shape() == Shape{shape[1], shape[0]} && expected.size() > 0) {
    Lookalike transposed = Transposed(expected);
    if (Agree(transposed.values, actual, tolerance)) return std::move(transposed.cause);
  }
  if (expected.size() == actual.size() && expected.size() > 0 &&
      Agree(expected, actual, tolerance)) {
    return "holds the right values in the right order";
  }
  if (MaybeCause repeated = FindRepetition(expected, actual, tolerance)) return repeated;
  if (const auto kept = Corner(actual, expected); kept && Agree(expected, *kept, tolerance)) {
    return fmt::format("holds the right values, then {} as padding",
                       CountNonZero(*kept) == CountNonZero(actual) ? "zeros" : "other values");
  }
  if (const auto kept = Corner(expected, actual); kept && Agree(*kept, actual, tolerance)) {
    return CountNonZero(*kept) == CountNonZero(expected)
               ? "holds the right values, without the zeros that follow them as padding"
               : "holds only the first of the right values";
  }
  return std::nullopt;
}

}  // namespace shardcheck
