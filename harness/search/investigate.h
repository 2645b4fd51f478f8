#pragma once

#include <functional>
#include <string_view>

#include "harness/search/attribute.h"
#include "harness/search/shrink.h"

namespace shardcheck {

// Told what the search is doing, often enough for a progress line.
using Progress = std::function<void(std::string_view activity)>;

// Turns a first sighting into a confirmed, shrunk and explained failure. `failure` is valid at
// every moment, so an interrupt keeps what was learnt.
class Investigation {
 public:
  Investigation(Trial& trial, const Domain& domain, const std::vector<KnownBug>& known,
                const Progress& progress, Failure& failure);

  // Runs the case in fresh worlds. Returns false if it fails in none of them, and so was caused by
  // what earlier cases left in a warm world.
  bool Confirm();
  // Requires a confirmed failure.
  void Minimize(const ShrinkBudget& budget);
  void Explain(Seconds duration_max);
  // Says whose fault it is, and tests causes, without leaving the case.
  void Diagnose();

 private:
  Attempt Run(const Case& test_case, bool fresh);
  bool ShowsSameFault(const Case& test_case, const Attempt& attempt);
  void ShrinkOnce(const ShrinkBudget& budget, bool fresh);
  void CheckStability();

  Trial& trial_;
  const Domain& domain_;
  const std::vector<KnownBug>& known_;
  const Progress& progress_;
  Failure& failure_;
};

}  // namespace shardcheck
