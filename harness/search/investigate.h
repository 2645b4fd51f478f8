#pragma once

#include <functional>
#include <string_view>

#include "harness/search/attribute.h"
#include "harness/search/expected.h"
#include "harness/search/shrink.h"

namespace shardcheck {

// Told what the search is doing, often enough for a progress line.
using Progress = std::function<void(std::string_view activity)>;

// Turns a first sighting into a confirmed, shrunk and explained failure. `failure` is valid at
// every moment, so an interrupt keeps what was learnt.
class Investigation {
 public:
  Investigation(Trial& trial, const Domain& domain, const Foreknowledge& foreknowledge,
                const Progress& progress, Failure& failure);

  // Runs the case in fresh worlds. Returns false if it fails in none of them, and so was caused by
  // what earlier cases left in a warm world.
  bool Confirm();
  // Looks among `history`, the cases that ran before, for the fewest after which the case fails in
  // new processes. Returns whether there are any, which confirms the failure.
  bool Recall(std::vector<Case> history, const ShrinkBudget& budget);
  // Requires a confirmed failure.
  void Minimize(const ShrinkBudget& budget);
  void Explain(Seconds duration_max);
  // Says whose fault it is, and tests causes, without leaving the case.
  void Diagnose();

 private:
  Attempt Run(const Case& test_case, bool fresh);
  bool ShowsSameFault(const Case& test_case, const Attempt& attempt);
  // Moves to `candidate` if it shows the same fault.
  bool Adopts(const Case& candidate);
  void ShrinkOnce(const ShrinkBudget& budget, bool fresh);
  void CheckStability(Seconds duration_max);

  Trial& trial_;
  const Domain& domain_;
  const Foreknowledge& foreknowledge_;
  const Progress& progress_;
  Failure& failure_;
};

}  // namespace shardcheck
