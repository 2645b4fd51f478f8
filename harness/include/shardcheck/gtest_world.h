#pragma once

// Runs the body of a GoogleTest test on the ranks that the environment selects. The library also
// has a main(), which yours replaces if you define one.

#include <gtest/gtest.h>

#include "shardcheck/selection.h"
#include "shardcheck/world.h"

namespace shardcheck {

// Runs `body` on `world` selected ranks. A failed EXPECT or ASSERT on a rank's own thread counts as
// an exception there; nothing is reported to GoogleTest. A real rank is a fork, so the test does
// not see what it writes to memory. Throws as SelectedRanks, Simulate and Spawn do.
WorldOutcome RunOnRanks(int world, const RankBody& body);

// Like RunOnRanks, but fails the test, naming the ranks at fault, unless the world finishes. Skips
// it if `world` is above `world_max`. Returns whether the world finished. Call it on the test's
// own thread.
bool OnRanks(int world, const RankBody& body, const char* file = __builtin_FILE(),
             int line = __builtin_LINE());

// The same for each selected world size, up to the first that fails.
bool OnRanks(const RankBody& body, const char* file = __builtin_FILE(),
             int line = __builtin_LINE());

}  // namespace shardcheck
