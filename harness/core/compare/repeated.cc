#include "harness/core/compare/repeated.h"

#include <fmt/format.h>

namespace shardcheck {
namespace {

// The first `length` indices of `dim`, `times` times over.
TensorSource Repeat(const TensorSource& source, size_t dim, int64_t length, int64_t times) {
  std::vector<Extent> extents = RowMajor(source.shape());
  if (dim < extents.size()) extents[dim].size = length;
  extents.insert(extents.begin() + static_cast<int>(dim), {0, times, 0});
  return source.View(0, extents);
}

// "3 times along dimension 1", if `large` is that many copies of `small`.
std::optional<std::string> CountCopies(const TensorSource& small, const TensorSource& large,
                                       const Tolerance& tolerance) {
  if (small.size() == 0 || large.size() <= small.size() || large.size() % small.size() != 0) {
    return std::nullopt;
  }
  const int64_t times = large.size() / small.size();
  const Shape& shape = small.shape();
  for (size_t dim = 0; dim <= shape.size(); ++dim) {
    Shape joined = shape;
    if (dim < shape.size()) joined[dim] *= times;
    Shape stacked = shape;
    stacked.insert(stacked.begin() + static_cast<int>(dim), times);
    const bool is_flat = dim == 0 && large.shape().size() == 1;
    if (!is_flat && large.shape() != joined && large.shape() != stacked) continue;
    if (Agree(Repeat(small, dim, dim < shape.size() ? shape[dim] : 1, times), large, tolerance)) {
      return fmt::format("{} times along dimension {}", times, dim);
    }
  }
  return std::nullopt;
}

}  // namespace

MaybeCause FindRepetition(const TensorSource& expected, const TensorSource& actual,
                          const Tolerance& tolerance) {
  if (const auto copies = CountCopies(expected, actual, tolerance)) {
    return fmt::format(
        "holds the right values repeated {}, as joining one replica from each rank would", *copies);
  }
  if (const auto copies = CountCopies(actual, expected, tolerance)) {
    return fmt::format("holds once what is repeated {} in EXPECTED, as if once for each rank",
                       *copies);
  }
  return std::nullopt;
}

std::optional<Lookalike> FirstShardRepeated(const TensorSource& expected, int64_t first_wrong) {
  const Shape& shape = expected.shape();
  const Shape at = Unravel(first_wrong, shape);
  const auto is_set = [](int64_t index) { return index > 0; };
  if (std::count_if(at.begin(), at.end(), is_set) != 1) return std::nullopt;
  const size_t dim = std::find_if(at.begin(), at.end(), is_set) - at.begin();
  if (shape[dim] % at[dim] != 0) return std::nullopt;
  if (!AreVaried(expected, 0, first_wrong)) return std::nullopt;
  const int64_t times = shape[dim] / at[dim];
  return Lookalike{
      fmt::format("holds the first of {0} shards of dimension {1} repeated {0} times, as if each "
                  "rank had saved rank 0's",
                  times, dim),
      Repeat(expected, dim, at[dim], times)};
}

}  // namespace shardcheck
