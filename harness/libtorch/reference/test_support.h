#pragma once

#include <ATen/ops/arange.h>
#include <gmock/gmock.h>

#include <functional>
#include <stdexcept>
#include <string>

#include "harness/core/tensor/tensor.h"
#include "harness/libtorch/reference/test_goldens.h"
#include "shardcheck/gtest_world.h"
#include "shardcheck/matchers.h"

namespace shardcheck {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

// float32 1, 2, 3... in row-major order.
inline at::Tensor Counting(const Shape& shape) {
  return at::arange(1, ElementCount(shape) + 1, at::kFloat).view(shape);
}

// The message of the `Error` that `call` throws.
template <typename Error = std::invalid_argument>
std::string Refusal(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "(accepted)";
}

}  // namespace shardcheck

#define EXPECT_REFUSED(call, words) EXPECT_THAT(Refusal([&] { call; }), HasSubstr(words))
