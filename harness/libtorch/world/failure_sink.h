#pragma once

#include <functional>

#include "harness/libtorch/world/wording.h"

namespace shardcheck::internal {

// Fails the rank that this thread runs as an exception would, but lets it go on. It is set on a
// rank's thread by Simulate and by Spawn, for assertions that do not throw.
inline thread_local std::function<void(const Thrown&)> fail_this_rank;

// These two let the libraries for GoogleTest and for subjects work together, though a program may
// link either without the other. Each is set before main() by the library that provides it.

// Runs `body`, and sends the assertions that fail on this thread to fail_this_rank.
inline void (*with_rank_assertions)(const std::function<void()>& body) = nullptr;
// ServeSubjects.
inline void (*serve_subjects)(int argc, char** argv) = nullptr;

}  // namespace shardcheck::internal
