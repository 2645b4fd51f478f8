#pragma once

// The ranks that the environment selects for GoogleTest tests. Link shardcheck::gtest_world.

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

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

// For a main() of your own, before any use of torch. Returns 0 if the selected ranks can run.
// Otherwise prints why and returns the code to exit with: 2 for a bad variable, 1 if
// SHARDCHECK_REQUIRE_GPU is 1, and else 77, which ctest shows as skipped.
int CheckSelectedRanks();

}  // namespace shardcheck
