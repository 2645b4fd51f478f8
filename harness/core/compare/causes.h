#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/core/compare/measure.h"
#include "harness/core/layout/indices.h"
#include "harness/core/tensor/source.h"

namespace shardcheck {

// A cause is a predicate, such as "holds zeros", and is named only if it accounts for every wrong
// value. Tensors are read a block at a time, so they may be of any size.
using MaybeCause = std::optional<std::string>;

// What the tensor would hold if `cause` were true.
struct Lookalike {
  std::string cause;
  TensorSource values;
};

// The expected values with one dimension whole, and the indices of it that should be held.
struct Band {
  TensorSource values;
  Indices owed;
};

struct Mismatch {
  // Of one shape.
  const TensorSource& expected;
  const TensorSource& actual;
  Tolerance tolerance;
  // With a count above zero.
  Errors errors;
  std::vector<Lookalike> lookalikes;
  // Set where the two are only a rank's part of a tensor.
  std::function<Band(size_t dim)> band;
};

MaybeCause FindCause(const Mismatch& mismatch);

// For tensors of different shapes: a transpose, another view, copies, padding or a cut.
MaybeCause FindShapeCause(const TensorSource& expected, const TensorSource& actual,
                          const Tolerance& tolerance);

// Whether tensors of one size agree in row-major order. Stops at the first block that does not.
bool Agree(const TensorSource& expected, const TensorSource& actual, const Tolerance& tolerance);

// Whether the values from `start` on differ enough that finding them elsewhere means something. A
// norm's ones or a mask would be found anywhere.
bool AreVaried(const TensorSource& source, int64_t start, int64_t count);

// The values of a matrix's transpose. The matrix must outlive the result.
Lookalike Transposed(const TensorSource& matrix);

}  // namespace shardcheck
