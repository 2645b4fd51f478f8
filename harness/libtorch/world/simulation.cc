#include "harness/libtorch/world/simulation.h"

#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "harness/libtorch/world/blame.h"
#include "harness/libtorch/world/failure_sink.h"

namespace shardcheck {
namespace internal {
namespace {

// After a failure the other ranks run until they must wait, so that the outcome names all who fail
// alike whatever the seed. This stops those that would never have to.
constexpr int kTurnsAfterFailureMax = 1000;

// How long a rank has to leave its body once time has run out.
constexpr std::chrono::milliseconds kUnwindTimeMax = std::chrono::seconds(1);

struct Unwind {};

// This model needs no allocation on first use, so a signal handler may read it.
[[gnu::tls_model("initial-exec")]] thread_local int current_rank = -1;
thread_local const Simulation* current_simulation = nullptr;

}  // namespace

Simulation::Simulation(SimOptions options, RankBody body, ContextMaker make_context)
    : options_(std::move(options)),
      make_context_(make_context),
      body_(std::move(body)),
      seats_(options_.world),
      random_(options_.seed) {}

WorldOutcome Simulation::Run() {
  GeneratorState generator;
  generator.Save();
  const auto clean_up = c10::make_scope_exit([&] {
    const Lock lock(mutex_);
    generator.Restore();
    // Rank 0's thread goes back last, so that a rank gets the same thread and a warm cache again.
    for (auto seat = seats_.rbegin(); seat != seats_.rend(); ++seat) {
      if (seat->thread != nullptr && seat->begun == seat->exited) seat->thread->Release();
    }
  });
  for (Seat& seat : seats_) {
    seat.thread = RankThread::Acquire();
    seat.generator = GeneratorState(random_());
  }
  Lock lock(mutex_);
  PassTurn(ChooseNext(), lock);
  const bool in_time = idle_.WaitFor(options_.timeout);
  lock.lock();
  if (!in_time && running_ == kNobody) idle_.Wait();
  WorldOutcome outcome = Conclude(/*timed_out=*/running_ != kNobody);
  UnwindRanks(lock);
  return outcome;
}

std::optional<Ticket> Simulation::Begin(int rank, Request request) {
  Lock lock(mutex_);
  if (!MayGoOn(rank)) return std::nullopt;
  Seat& seat = seats_[rank];
  const std::optional<DropRank>& drop = options_.drop;
  if (drop && drop->rank == rank && drop->after_calls == std::ssize(seat.outcome.calls)) {
    seat.dropped = failed_ = true;
  } else {
    Yield(rank, lock);
  }
  if (!MayGoOn(rank)) return std::nullopt;
  lock.unlock();
  TakeInputs(request);
  if (options_.observer) options_.observer(rank, request.call);
  lock.lock();
  if (!MayGoOn(rank)) return std::nullopt;
  seat.outcome.calls.push_back(request.call);
  Ticket ticket = exchange_.Post(std::move(request), random_);
  if (ticket.meeting->mismatched) failed_ = true;
  return ticket;
}

bool Simulation::Await(int rank, const Ticket& ticket, bool block) {
  Lock lock(mutex_);
  if (!MayGoOn(rank)) return false;
  if (ticket.meeting->ready()) return true;
  if (block) seats_[rank].awaited = ticket;
  Yield(rank, lock);
  seats_[rank].awaited.reset();
  return MayGoOn(rank) && ticket.meeting->ready();
}

void Simulation::RunRank(int rank) {
  current_rank = rank;
  current_simulation = this;
  fail_this_rank = [this, rank](const Thrown& thrown) { Fail(rank, thrown); };
  try {
    const c10::DeviceGuard device(options_.device);
    body_(make_context_(shared_from_this(), rank));
  } catch (const Unwind&) {
    // Its ending is already known.
  } catch (...) {
    Fail(rank, CurrentException());
  }
  fail_this_rank = nullptr;
  current_simulation = nullptr;
  current_rank = -1;
  Lock lock(mutex_);
  seats_[rank].exited = true;
  if (running_ == rank) PassTurn(ChooseNext(), lock);
}

void Simulation::Fail(int rank, const Thrown& thrown) {
  const Lock lock(mutex_);
  Seat& seat = seats_[rank];
  if (over_ || seat.dropped) return;
  if (seat.failed) {
    seat.outcome.error_text += "\nthen " + thrown.type + ": " + thrown.text;
  } else {
    seat.outcome.error_type = thrown.type;
    seat.outcome.error_text = thrown.text;
  }
  seat.failed = failed_ = true;
}

bool Simulation::MayGoOn(int rank) const {
  TORCH_CHECK(current_simulation == this && current_rank == rank, "simulated rank ", rank,
              "'s group was used on another thread, or after its world ended");
  if (!over_ && !seats_[rank].dropped) return true;
  if (std::uncaught_exceptions() == 0) throw Unwind();
  return false;
}

int Simulation::ChooseNext() {
  if (over_ || (failed_ && ++turns_since_failure_ > kTurnsAfterFailureMax * options_.world)) {
    return kNobody;
  }
  c10::SmallVector<int, 64> able;
  for (int rank = 0; rank < options_.world; ++rank) {
    const Seat& seat = seats_[rank];
    if (!seat.exited && (!seat.awaited || seat.awaited->meeting->ready())) able.push_back(rank);
  }
  // The standard's distributions differ between libraries, and a seed must not.
  return able.empty() ? kNobody : able[random_() % able.size()];
}

void Simulation::PassTurn(int next, Lock& lock) {
  running_ = next;
  if (next == kNobody) {
    lock.unlock();
    idle_.Post();
    return;
  }
  Seat& seat = seats_[next];
  seat.generator.Restore();
  const bool begun = std::exchange(seat.begun, true);
  lock.unlock();
  if (begun) {
    seat.thread->Wake();
  } else {
    seat.thread->Start([self = shared_from_this(), next] { self->RunRank(next); });
  }
}

void Simulation::Yield(int rank, Lock& lock) {
  const int next = ChooseNext();
  if (next == rank) return;
  seats_[rank].generator.Save();
  PassTurn(next, lock);
  seats_[rank].thread->Sleep();
  lock.lock();
}

WorldOutcome Simulation::Conclude(bool timed_out) const {
  using RankEnding = RankOutcome::Ending;
  WorldOutcome outcome;
  std::vector<Stall> stalls(options_.world);
  for (int rank = 0; rank < options_.world; ++rank) {
    const Seat& seat = seats_[rank];
    RankEnding& ending = outcome.ranks.emplace_back(seat.outcome).ending;
    if (!seat.exited) ending = RankEnding::kBlocked;
    if (seat.dropped) ending = RankEnding::kDropped;
    if (seat.failed) ending = RankEnding::kRaised;
    if (seat.awaited && !Absent(*seat.awaited).empty()) {
      stalls[rank] = {&seat.awaited->request().call, Absent(*seat.awaited)};
    }
  }
  if (!timed_out && BlameFailure(outcome)) return outcome;
  if (timed_out) {
    // The caller must learn that a rank still runs, but an earlier failure is a good clue.
    WorldOutcome failure = outcome;
    outcome.ranks[running_].ending = RankEnding::kRunning;
    BlameTimeout(stalls, outcome);
    if (BlameFailure(failure)) outcome.message += "\n" + failure.message;
  } else if (exchange_.mismatch() != nullptr) {
    BlameMismatch(*exchange_.mismatch(), outcome);
  } else if (const std::vector<Ticket> unanswered = exchange_.Unanswered(); !unanswered.empty()) {
    const bool all_exited =
        std::all_of(seats_.begin(), seats_.end(), [](const Seat& seat) { return seat.exited; });
    for (const Ticket& ticket : unanswered) {
      Stall& stall = stalls[ticket.rank()];
      if (all_exited && stall.call == nullptr) stall = {&ticket.request().call, Absent(ticket)};
    }
    BlameDeadlock(stalls, outcome);
  }
  return outcome;
}

void Simulation::UnwindRanks(Lock& lock) {
  over_ = true;
  const auto await_exit = [&](std::chrono::milliseconds timeout) {
    const bool exited = idle_.WaitFor(timeout);
    lock.lock();
    if (!exited && running_ == kNobody) idle_.Wait();
    return std::exchange(running_, kNobody) == kNobody;
  };
  const int late = running_;
  bool all_exited = true;
  if (late != kNobody) {
    lock.unlock();
    all_exited = await_exit(std::min(options_.timeout, kUnwindTimeMax));
  }
  for (int rank = 0; rank < options_.world; ++rank) {
    if (rank == late || !seats_[rank].begun || seats_[rank].exited) continue;
    PassTurn(rank, lock);
    all_exited &= await_exit(std::max(options_.timeout, kUnwindTimeMax));
  }
  if (!all_exited) return;
  // A rank's thread may be the last to let go of this object. What the caller lent ends here.
  exchange_ = {};
  body_ = nullptr;
  options_.observer = nullptr;
}

}  // namespace internal

int CurrentSimulatedRank() noexcept { return internal::current_rank; }

}  // namespace shardcheck
