#pragma once

// Runs the body of a GoogleTest test on the ranks that the environment selects. The library also
// has a main(), which yours replaces if you define one.

#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "shardcheck/world.h"

namespace shardcheck {

struct RankSelection {
  // SHARDCHECK_RANKS: "sim", "gloo" or "nccl". The default is "sim", or "gloo" under torchrun.
  std::string backend;
  // SHARDCHECK_DEVICE: "cpu" or "cuda". "nccl" implies "cuda".
  bool cuda = false;
  // SHARDCHECK_WORLD, as in "2,3". The default is 1 to 8 and 64 for simulated ranks on the CPU,
  // the number of GPUs for NCCL, torchrun's own size, and otherwise 1 to 4.
  std::vector<int> worlds;
  // The most ranks that a world can have.
  int world_max = 0;
  // SHARDCHECK_SEED, for the simulated schedule.
  uint64_t seed = 0;
  // SHARDCHECK_TIMEOUT, in seconds for each world.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
};

// Reads the environment on the first call. Throws std::invalid_argument if it cannot be understood,
// and BackendUnavailable if this machine cannot give what it asks.
const RankSelection& SelectedRanks();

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

// For a main() of your own, before any use of torch. Returns 0 if the selected ranks can run.
// Otherwise prints why and returns the code to exit with: 2 for a bad variable, 1 if
// SHARDCHECK_REQUIRE names cuda or nccl, and else 77, which ctest shows as skipped.
int CheckSelectedRanks();

}  // namespace shardcheck
