#pragma once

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

}  // namespace shardcheck
