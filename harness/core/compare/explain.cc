#include "harness/core/compare/explain.h"

#include "harness/core/base/errors.h"
#include "harness/core/compare/causes.h"
#include "harness/core/compare/compare.h"
#include "harness/core/tensor/values.h"

namespace shardcheck {
namespace {

// The rank's part of each tensor that it might hold by mistake. `whole` must outlive them.
std::vector<Lookalike> LookalikeParts(const TensorSource& whole, const Region& region,
                                      const Suspects& suspects) {
  std::vector<Lookalike> lookalikes;
  for (const auto& [key, tensor] : suspects) {
    if (tensor->shape() != whole.shape() || tensor->dtype() != whole.dtype()) continue;
    lookalikes.push_back(
        {fmt::format("holds the values of '{}'", key), TensorSource(Extract(*tensor, region))});
  }
  if (whole.shape().size() == 2) {
    const Lookalike transposed = Transposed(whole);
    lookalikes.push_back(
        {transposed.cause, TensorSource(Extract(transposed.values.Stream(), region))});
  }
  return lookalikes;
}

}  // namespace

bool NeverWritten(const Tensor& owed, const Tensor& held) {
  for (int64_t i = 0; i < held.size(); ++i) {
    if (owed.Elements(i) != held.Elements(i) && !IsRankPoison(held, i)) return false;
  }
  return true;
}

std::string ExplainDifference(const Tensor& expected, const Piece& piece,
                              const Tolerance& tolerance, const Suspects& suspects) {
  const Tensor owed = Extract(expected, piece.region);
  const Errors errors = Measure(owed, piece.values, tolerance);
  SHARDCHECK_ASSERT(errors.count > 0);
  if (NeverWritten(owed, piece.values)) return "still holds what it held before the load";
  const auto band = [&](size_t dim) {
    Region region = piece.region;
    region.indices[dim] = Indices({0, region.whole[dim]});
    return Band{TensorSource(Extract(expected, region)), piece.region.indices[dim]};
  };
  const TensorSource whole(expected);
  const TensorSource values(piece.values);
  const TensorSource held = values.View(0, RowMajor(owed.shape()));
  if (MaybeCause cause = FindCause({TensorSource(owed), held, tolerance, errors,
                                    LookalikeParts(whole, piece.region, suspects), band})) {
    return *cause;
  }
  const int64_t worst = errors.absolute.index;
  return fmt::format("should hold {} at {}, but holds {}", DescribeElement(owed, worst),
                     Describe(Unravel(piece.region.Position(worst), expected.shape())),
                     DescribeElement(piece.values, worst));
}

}  // namespace shardcheck
