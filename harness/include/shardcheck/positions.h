#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "shardcheck/context.h"
#include "shardcheck/state.h"

namespace shardcheck {

// The CLIP position tables that torchtune resizes on load, for T by T tiles of width D. A tile has
// N = g * g + 1 tokens: CLS, then a row-major grid of patches.
enum class PositionTable : uint8_t {
  // [N, D]. CLS is copied, and the grid is resized.
  kLocal,
  // [T, T, N, D]. All tiles' patches are resized as one mosaic, and their CLS tokens as a grid.
  kGlobal,
  // [T, T, 1, D].
  kTile,
};

// Resizes a checkpoint's `table` to the model's shape `target`: bilinear, with corners aligned.
// It computes in double precision, and returns the table's dtype, contiguous, on its device.
//
// Throws std::invalid_argument if N - 1 is not a positive square, D changes, the dtype is not
// floating-point, or a shape is not as above. Like torchtune, it accepts a global `table` whose two
// tile axes differ.
at::Tensor ResizePositions(PositionTable kind, const at::Tensor& table, const Shape& target);

// Gathers `table`, resizes it, and returns this rank's part in the same layout. All ranks call it.
LocalTensor ResizePositions(const Context& context, PositionTable kind, const LocalTensor& table,
                            const Shape& target);

}  // namespace shardcheck
