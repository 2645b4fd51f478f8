#pragma once

#include <chrono>

namespace shardcheck {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

inline Seconds Since(Clock::time_point start) { return Clock::now() - start; }

}  // namespace shardcheck
