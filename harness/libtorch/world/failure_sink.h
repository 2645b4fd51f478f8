#pragma once

#include <functional>

#include "harness/libtorch/world/wording.h"

namespace shardcheck::internal {

// Fails the rank that this thread runs as an exception would, but lets it go on. It is set on a
// rank's thread by Simulate and by Spawn, for assertions that do not throw.
inline thread_local std::function<void(const Thrown&)> fail_this_rank;

}  // namespace shardcheck::internal
