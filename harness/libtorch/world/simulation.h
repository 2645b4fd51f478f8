#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <vector>

#include "harness/libtorch/world/exchange.h"
#include "harness/libtorch/world/threads.h"
#include "harness/libtorch/world/wording.h"
#include "shardcheck/world.h"

namespace shardcheck::internal {

// The schedule of one simulated world. One rank has the turn, and passes it on at each call to a
// rank that can go on. If there is none, the thread in Run() says why and unwinds those that wait.
class Simulation : public std::enable_shared_from_this<Simulation> {
 public:
  using ContextMaker = Context (*)(const std::shared_ptr<Simulation>& simulation, int rank);

  Simulation(SimOptions options, RankBody body, ContextMaker make_context);

  // Call it once.
  WorldOutcome Run();

  const SimOptions& options() const { return options_; }

  // The rest is for the thread of `rank` alone. Once the world is over or the rank is dropped they
  // unwind it; if it is already unwinding, they return nothing or false instead.
  std::optional<Ticket> Begin(int rank, Request request);
  // Returns whether the meeting is ready. Without `block` it only lets others have a turn.
  bool Await(int rank, const Ticket& ticket, bool block);

 private:
  using Lock = std::unique_lock<std::mutex>;
  static constexpr int kNobody = -1;

  struct Seat {
    RankThread* thread = nullptr;
    bool begun = false;
    bool exited = false;
    bool dropped = false;
    bool failed = false;
    std::optional<Ticket> awaited;
    GeneratorState generator;
    RankOutcome outcome;
  };

  void RunRank(int rank);
  void Fail(int rank, const Thrown& thrown);
  bool MayGoOn(int rank) const;
  int ChooseNext();
  // Gives `next` the turn and releases the lock.
  void PassTurn(int next, Lock& lock);
  void Yield(int rank, Lock& lock);
  WorldOutcome Conclude(bool timed_out) const;
  void UnwindRanks(Lock& lock);

  SimOptions options_;
  const ContextMaker make_context_;
  RankBody body_;
  // Posted when the turn goes to nobody.
  Semaphore idle_;

  // Ranks take turns, so this is contended only after a time-out.
  std::mutex mutex_;
  std::vector<Seat> seats_;
  Exchange exchange_;
  std::mt19937_64 random_;
  int running_ = kNobody;
  bool failed_ = false;
  int turns_since_failure_ = 0;
  bool over_ = false;
};

}  // namespace shardcheck::internal
