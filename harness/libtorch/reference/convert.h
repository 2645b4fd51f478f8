#pragma once

#include <ATen/core/Tensor.h>

#include "harness/protocol/packed.h"
#include "shardcheck/state.h"

namespace shardcheck {

// Throws std::invalid_argument for a dtype that the driver lacks.
DType FromTorch(at::ScalarType dtype);
at::ScalarType ToTorch(DType dtype);

// Copies the values, from any device and with any strides. Throws std::invalid_argument for a
// tensor that is undefined, sparse or on the meta device.
Tensor FromTorch(const at::Tensor& tensor);

// A contiguous copy on the CPU.
at::Tensor ToTorch(const Tensor& tensor);

StateDict ToTorch(const State& state);

Layout LayoutOf(const LocalTensor& part);

// Describes `part`, with a copy of its values if they are wanted and it has some.
Holding Hold(const std::string& key, const LocalTensor& part, bool values);

// Requires a holding that Hold made with values.
LocalTensor ToTorch(const Holding& holding);

}  // namespace shardcheck
