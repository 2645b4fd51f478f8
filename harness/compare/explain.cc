#include "harness/compare/explain.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/compare/compare.h"
#include "harness/tensor/values.h"

namespace shardcheck {
namespace {

struct Mismatch {
  const Tensor& whole;
  const Region& region;
  const Tensor& expected;
  const Tensor& actual;
  const Tolerance& tolerance;
};

using Cause = std::optional<std::string>;

template <typename Predicate>
bool EveryWrongValue(const Mismatch& mismatch, Predicate predicate) {
  for (int64_t i = 0; i < mismatch.actual.size(); ++i) {
    if (mismatch.expected.Elements(i) != mismatch.actual.Elements(i) && !predicate(i)) return false;
  }
  return true;
}

Cause NeverWritten(const Mismatch& mismatch) {
  const Tensor& actual = mismatch.actual;
  if (EveryWrongValue(mismatch, [&](int64_t i) { return IsRankPoison(actual, i); })) {
    return "still holds what it held before the load";
  }
  if (EveryWrongValue(mismatch, [&](int64_t i) { return actual.At(i) == Number(0); })) {
    return "holds zeros";
  }
  return std::nullopt;
}

// The bytes of each slice along `dim`.
std::vector<std::string> Slices(const Tensor& tensor, size_t dim) {
  const Shape& shape = tensor.shape();
  const int64_t inner = ElementCount(Shape(shape.begin() + static_cast<int>(dim) + 1, shape.end()));
  std::vector<std::string> slices(shape[dim]);
  for (int64_t block = 0; block * inner < tensor.size(); ++block) {
    slices[block % shape[dim]] += tensor.Elements(block * inner, inner);
  }
  return slices;
}

Cause MisplacedAlong(const Mismatch& mismatch, size_t dim) {
  Region band = mismatch.region;
  band.indices[dim].resize(band.whole[dim]);
  std::iota(band.indices[dim].begin(), band.indices[dim].end(), 0);
  const std::vector<std::string> origins = Slices(Extract(mismatch.whole, band), dim);
  std::unordered_map<std::string_view, int64_t> origin_of;
  for (int64_t i = 0; i < std::ssize(origins); ++i) origin_of.try_emplace(origins[i], i);

  std::vector<int64_t> owed;
  std::vector<int64_t> held;
  const std::vector<std::string> slices = Slices(mismatch.actual, dim);
  for (size_t i = 0; i < slices.size(); ++i) {
    const int64_t index = mismatch.region.indices[dim][i];
    if (slices[i] == origins[index]) continue;
    const auto origin = origin_of.find(slices[i]);
    if (origin == origin_of.end()) return std::nullopt;
    owed.push_back(index);
    held.push_back(origin->second);
  }
  std::string noun = "slice";
  std::string where = fmt::format(" of dimension {}", dim);
  if (band.whole.size() == 1 || dim == 0 || band.whole.size() == 2) {
    noun = band.whole.size() == 1 ? "element" : dim == 0 ? "row" : "column";
    where.clear();
  }
  return fmt::format("should hold {}{}, but holds {}", Numbered(noun, owed), where,
                     Numbered(noun, held));
}

Cause Misplaced(const Mismatch& mismatch) {
  // A long run of narrow values contains every value, so single elements would match by chance.
  constexpr int64_t kDistinctElements = 512;
  if (mismatch.actual.dtype() == DType::kBool) return std::nullopt;
  for (size_t dim = 0; dim < mismatch.region.whole.size(); ++dim) {
    const int64_t slice_bytes = std::ssize(mismatch.actual.bytes()) / mismatch.actual.shape()[dim];
    if (slice_bytes < 4 && mismatch.region.whole[dim] > kDistinctElements) continue;
    if (Cause cause = MisplacedAlong(mismatch, dim)) return cause;
  }
  return std::nullopt;
}

Cause Transposed(const Mismatch& mismatch) {
  const Shape& shape = mismatch.whole.shape();
  if (shape.size() != 2) return std::nullopt;
  std::string bytes;
  for (const std::string& column : Slices(mismatch.whole, 1)) bytes += column;
  const Tensor transposed(mismatch.whole.dtype(), shape, std::move(bytes));
  if (Extract(transposed, mismatch.region) != mismatch.actual) return std::nullopt;
  return "holds the values of the transposed tensor";
}

Cause Rounded(const Mismatch& mismatch) {
  const DType dtype = mismatch.actual.dtype();
  for (const DType narrow : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    if (Cast(Cast(mismatch.expected, narrow), dtype) == mismatch.actual) {
      return fmt::format("holds the right values rounded through {}", Info(narrow).name);
    }
  }
  return std::nullopt;
}

Cause Scaled(const Mismatch& mismatch) {
  // One value is a multiple of any other, so only a whole number or its inverse counts.
  const double ratio = mismatch.actual.At(0).real() / mismatch.expected.At(0).real();
  if (!std::isfinite(ratio) || ratio == 0) return std::nullopt;
  const double factor = std::abs(ratio) >= 1 ? std::round(ratio) : 1 / std::round(1 / ratio);
  Tensor scaled = mismatch.expected;
  for (int64_t i = 0; i < scaled.size(); ++i) scaled.Set(i, scaled.At(i) * factor);
  const Tolerance rounding = {ComputedTolerance(scaled.dtype()).rtol / 2, 0};
  if (factor == 1 || Compare(scaled, mismatch.actual, rounding).count > 0) return std::nullopt;
  return fmt::format("holds the right values times {:.4g}", factor);
}

Cause OtherKey(const Mismatch& mismatch, const Suspects& suspects) {
  for (const auto& [key, tensor] : suspects) {
    if (tensor->shape() == mismatch.whole.shape() &&
        Extract(*tensor, mismatch.region) == mismatch.actual) {
      return fmt::format("holds the values of '{}'", key);
    }
  }
  return std::nullopt;
}

}  // namespace

std::string ExplainDifference(const Tensor& expected, const Piece& piece,
                              const Tolerance& tolerance, const Suspects& suspects) {
  const Tensor owed = Extract(expected, piece.region);
  const Difference difference = Compare(owed, piece.values, tolerance);
  SHARDCHECK_ASSERT(difference.count > 0);
  const Mismatch mismatch{expected, piece.region, owed, piece.values, tolerance};
  if (Cause cause = OtherKey(mismatch, suspects)) return *cause;
  for (const auto test : {NeverWritten, Rounded, Transposed, Misplaced, Scaled}) {
    if (Cause cause = test(mismatch)) return *cause;
  }
  const int64_t worst = difference.worst_index;
  return fmt::format("should hold {} at {}, but holds {}", DescribeElement(owed, worst),
                     Describe(Unravel(piece.region.Position(worst), expected.shape())),
                     DescribeElement(piece.values, worst));
}

}  // namespace shardcheck
