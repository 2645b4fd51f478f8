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
  // Decides which rank runs next at each call, and seeds the ranks. The same seed gives the same
  // run.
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
// torch's default thread-local state, one intra-op thread and a CPU generator of its own.
//
// An exception, a mismatch or a deadlock ends the world. The other ranks run until they must wait,
// and are then unwound by an exception that is no std::exception.
//
// A thread cannot be stopped. After kTimedOut, a rank that is kRunning may still be in a copy of
// `body`, until its next call: keep alive what `body` refers to, or end the process.
//
// Throws std::invalid_argument for bad options, and BackendUnavailable for a missing device.
// Threads are kept for later worlds; the child of a fork makes its own. Several threads may each
// simulate a world at once, if none of those draws from torch's default generator.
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
  // Tells apart worlds that meet at the same address. Where torchrun serves no store, rank 0 of
  // the world without a name does.
  std::string name;
  // For meeting and for each call. By default, whoever started the ranks owns every deadline.
  std::chrono::milliseconds timeout = std::chrono::hours(24 * 7);
  CallObserver observer;
  // Called with a call's number as this rank begins to wait for it, and with -1 as it stops. A
  // rank's calls are numbered from 0, over all its groups.
  std::function<void(int64_t call)> wait_observer;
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

struct SpawnOptions {
  // "gloo" or "nccl".
  std::string backend = "gloo";
  int world = 1;
  // Whether ranks take this machine's GPUs in turn. "nccl" implies it.
  bool cuda = false;
  // For the whole world.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
};

// Runs `body` once for each rank, each in a fork of this process with one intra-op thread. The
// first exception or death ends the world; a deadlock ends it as kTimedOut. No rank outlives the
// call or this process. Requires that this process has not started CUDA, and that none of its
// other threads is busy.
//
// Under torchrun every process must make the same calls: each forks its own rank alone, if the
// world is large enough to have it, and all get the same outcome.
//
// Throws std::invalid_argument for bad options, and std::system_error.
WorldOutcome Spawn(const SpawnOptions& options, const RankBody& body);

// Loads LibTorch's CUDA half, which programs do not link because it is slow to start, and counts
// the GPUs. Throws BackendUnavailable, with the reason, if there is none. Call it, or start a world
// on a GPU, before any other use of torch. It starts CUDA, so do not fork afterwards.
int RequireGpus();

}  // namespace shardcheck
