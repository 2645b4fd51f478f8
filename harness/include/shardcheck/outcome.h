#pragma once

// What the ranks of a world did, as plain data. Nothing here needs LibTorch's headers.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace shardcheck {

// A collective, a send or a receive, as a rank began it. Ranks are those of the world.
struct LedgerEntry {
  // all_gather, all_reduce, all_to_all, barrier, broadcast, gather, new_group, recv, reduce,
  // reduce_scatter, scatter or send, whichever of c10d's variants was used.
  std::string op;
  // "world", or a sub-group's members, as in "0,2".
  std::string group;
  std::vector<int> members;
  // The root, the source or the destination; otherwise -1, as for a receive from any source.
  int peer = -1;
  // The elements of one rank's part. For all_to_all, all that this rank sends.
  int64_t count = 0;
  // "float32". Empty for a call without tensors.
  std::string dtype;
  // "sum". Empty for a call that does not reduce.
  std::string reduce;
  int tag = 0;

  bool operator==(const LedgerEntry&) const = default;
};

// Called on the rank's own thread as each call begins, once its arguments have been checked.
// Simulated ranks never call it at the same time.
using CallObserver = std::function<void(int rank, const LedgerEntry& call)>;

struct RankOutcome {
  enum class Ending : uint8_t {
    kFinished,
    kRaised,
    kDropped,  // On request, or a real process that died.
    kBlocked,  // It waited for others when the world ended.
    kRunning,  // It was in its own code when time ran out.
  };
  Ending ending = Ending::kFinished;
  // An exception's type and text, without a backtrace. For a process that died, "SIGSEGV" or
  // "exit code 3" and no text.
  std::string error_type;
  std::string error_text;
  std::vector<LedgerEntry> calls;

  bool operator==(const RankOutcome&) const = default;
};

struct WorldOutcome {
  enum class End : uint8_t {
    kFinished,  // Every rank.
    kFailed,    // A rank raised or was dropped.
    kDeadlock,  // No rank can go on, or a call was never answered.
    kMismatch,  // Calls that met disagree in op, size, dtype, root or reduce op.
    kTimedOut,  // A deadline passed, which proves nothing.
  };
  End end = End::kFinished;
  // Ascending. Not the ranks that only waited for them.
  std::vector<int> at_fault;
  // Empty when the world finished.
  std::string message;
  std::vector<RankOutcome> ranks;

  bool ok() const { return end == End::kFinished; }
  bool operator==(const WorldOutcome&) const = default;
};

// "all_reduce (sum) of 12 float32 among ranks 0-3".
std::string Describe(const LedgerEntry& call);

// The simulated rank that this thread runs, or -1. Safe to call in a signal handler.
int CurrentSimulatedRank() noexcept;

}  // namespace shardcheck
