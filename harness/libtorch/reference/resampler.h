#pragma once

#include <functional>

#include "shardcheck/positions.h"

namespace shardcheck {

// Turns a float64 [rows, columns, D] grid into [side, side, D].
using GridResampler = std::function<at::Tensor(const at::Tensor& grid, int64_t side)>;

// ResizePositions with another interpolation, so that tests can plant a wrong one.
at::Tensor ResizePositionsBy(const GridResampler& resample, PositionTable kind,
                             const at::Tensor& table, const Shape& target);

}  // namespace shardcheck
