#pragma once

#include <ATen/core/Tensor.h>

#include "harness/layout/layout.h"
#include "harness/tensor/tensor.h"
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

}  // namespace shardcheck
