#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include "shardcheck/context.h"
#include "shardcheck/outcome.h"

namespace shardcheck {

using RankBody = std::function<void(const Context&)>;

// Stops `rank` as it is about to begin a call, as if its process had died.
struct DropRank {
  int rank = 0;
  // How many calls it makes first. If it makes no more than these, it finishes as usual.
  int after_calls = 0;
};

struct SimOptions {
  int world = 1;
  // Decides which rank runs next at each call. The same seed gives the same run.
  uint64_t seed = 0;
  // All ranks share it.
  c10::Device device = c10::kCPU;
  std::optional<DropRank> drop;
  // For the whole world. Deadlocks do not wait for it.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
  CallObserver observer;
};

// Runs `body` once for each rank, each on its own thread and one at a time: a rank gives way only
// inside a call on its groups. So bodies may share data without locks, and must not wait for each
// other by any other means. A call's results appear at wait() and no sooner. Each rank starts with
// torch's default thread-local state and one intra-op thread.
//
// The first exception, mismatch or deadlock ends the world. Ranks that have not begun still run up
// to their first wait, and waiting ranks are unwound by an exception that is no std::exception.
//
// A thread cannot be stopped. After kTimedOut, a rank that is kRunning may still be in a copy of
// `body`, until its next call: keep alive what `body` refers to, or end the process.
//
// Throws std::invalid_argument for bad options, and BackendUnavailable for a missing device.
// Several threads may each simulate a world at once. Threads are kept for later worlds; the child
// of a fork makes its own.
WorldOutcome Simulate(const SimOptions& options, const RankBody& body);

// This machine or this LibTorch cannot give the backend or the device that was asked for.
class BackendUnavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct JoinOptions {
  // "gloo" or "nccl".
  std::string backend = "gloo";
  int rank = 0;
  int world = 1;
  // The index of this rank's GPU, or -1 for the CPU.
  int gpu = -1;
  // Where the ranks meet: a folder that they share and that no earlier world has used. If empty,
  // they meet at MASTER_ADDR and MASTER_PORT.
  std::string folder;
  // For meeting and for each call. By default, whoever started the ranks owns every deadline.
  std::chrono::milliseconds timeout = std::chrono::hours(24 * 7);
  CallObserver observer;
};

// Makes this process a rank over LibTorch's own process group, and returns once all ranks have
// joined. The groups last as long as any copy of the result. Gloo listens on loopback unless
// GLOO_SOCKET_IFNAME names other interfaces.
//
// Throws std::invalid_argument for bad options, BackendUnavailable, or what LibTorch throws.
Context JoinWorld(const JoinOptions& options);

// The options that torchrun's RANK, WORLD_SIZE and LOCAL_RANK give, or nothing if the first two
// are not set. With `cuda`, which "nccl" implies, ranks take this machine's GPUs in turn.
std::optional<JoinOptions> TorchrunOptions(const std::string& backend, bool cuda = false);

// Loads LibTorch's CUDA half, which programs do not link because it is slow to start, and counts
// the GPUs. Throws BackendUnavailable, with the reason, if there is none. Do not fork afterwards.
int RequireGpus();

}  // namespace shardcheck
