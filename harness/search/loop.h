#pragma once

#include "harness/search/result.h"

namespace shardcheck {

// One drawn case, and what to do with it.
struct Turn {
  Case test_case;
  // Where it is counted.
  PropertyResult& result;
  // Why it is not worth running. Empty if it is.
  std::string avoided;
  bool fresh = false;
  std::shared_ptr<const Golden> golden;
};

// What a strategy makes of a turn.
enum class Lesson : uint8_t {
  kNothingNew,
  kNewFailure,  // No earlier one explains it.
  kVoid,        // It ran, and does not count as compared.
};

// A way to search: which cases to run, and what to make of their failures.
class Strategy {
 public:
  virtual ~Strategy() = default;

  // Nothing once the search is over.
  virtual std::optional<Turn> Next() = 0;
  // Runs the turn that Next last gave.
  virtual Attempt Run(Trial& trial, const Turn& turn) {
    return trial.Run(turn.test_case, {.fresh = turn.fresh, .golden = turn.golden.get()});
  }
  // Learns from a turn, run or not.
  virtual Lesson Observe(const Turn& turn, const Attempt& attempt) = 0;
  virtual void Investigate(Failure failure) = 0;
};

// Runs and counts the strategy's turns until it has no more. Throws Interrupted or Unavailable.
void RunTurns(Trial& trial, Strategy& strategy);

// Counts a turn and shows it to the strategy. Returns its failure if that is to be investigated.
std::optional<Failure> Account(Strategy& strategy, const Turn& turn, Attempt attempt);

}  // namespace shardcheck
