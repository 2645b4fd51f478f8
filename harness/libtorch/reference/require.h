#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/StringUtil.h>

#include <stdexcept>

namespace shardcheck {

// Refuses a caller's argument. The message is `words` as a stream prints them.
template <typename... Words>
[[noreturn]] void Refuse(const Words&... words) {
  throw std::invalid_argument(c10::str(words...));
}

template <typename... Words>
void Require(bool condition, const Words&... words) {
  if (!condition) Refuse(words...);
}

// `what` names the tensor in the message.
inline void RequireValues(const at::Tensor& tensor, const char* what) {
  Require(tensor.defined(), what, " is undefined");
  Require(!tensor.is_meta(), what, " is on the meta device, and has no values");
  Require(tensor.layout() == at::kStrided, what, " is not dense");
}

}  // namespace shardcheck
