#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "shardcheck/state.h"

// Compares tensors, and says where and why they differ. shardcheck/matchers.h wraps these for
// GoogleTest. Dtypes and shapes must be equal; devices and strides need not be. A bad Closeness or
// layout, or an `expected` without values, throws std::invalid_argument.

namespace shardcheck {

// Allows |actual - expected| <= atol + rtol * |expected|, and any NaN for a NaN. With both zero,
// bits must be equal.
struct Closeness {
  double rtol = 0;
  double atol = 0;
  // Uses torch.testing.assert_close's bounds for each tensor's dtype instead.
  bool by_dtype = false;
};

// "bit for bit", or "within rtol=0.016 atol=1e-05".
std::string Describe(const Closeness& closeness);

// "a tensor of float32 and shape [2, 3]".
std::string DescribeTensor(const at::Tensor& tensor);

// Each returns nothing for a match, and otherwise a clause that can follow "which".
std::optional<std::string> FindMismatch(const at::Tensor& expected, const at::Tensor& actual,
                                        const Closeness& closeness = {});
std::optional<std::string> FindMismatch(const StateDict& expected, const StateDict& actual,
                                        const Closeness& closeness = {});
// Compares one rank's part with its place in the whole. One Partial term says nothing about the
// value, so it is refused: gather it first.
std::optional<std::string> FindMismatch(const at::Tensor& expected, const LocalTensor& actual,
                                        const Closeness& closeness = {});

}  // namespace shardcheck
