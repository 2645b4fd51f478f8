#pragma once

#include <deque>
#include <functional>
#include <list>
#include <vector>

#include "harness/search/hunt/cause.h"
#include "harness/search/hunt/coverage.h"
#include "harness/search/investigate.h"
#include "harness/search/loop.h"

namespace shardcheck {

struct HuntBudget {
  Clock::time_point start;
  // From `start`, for everything: drawing, shrinking and explaining.
  Seconds duration;
  // For each property.
  int cases;
};

// Looks for faults in PyTorch itself, over all properties at once. It knows nothing of known bugs
// until it is asked for its results.
class Hunt : private Strategy {
 public:
  // The trial's subject must be a generated one. All references must outlive the hunt.
  Hunt(Trial& trial, const std::vector<const Property*>& properties, const std::vector<int>& worlds,
       const Progress& progress, std::function<void(const Failure&)> on_finding);

  // Draws cases of the properties named. A finding may be shown as a case of any other.
  void Run(const Names& drawn_properties, uint64_t seed, const HuntBudget& budget);
  // Takes over what a hunt of the same properties found while it drew others.
  void Join(Hunt& other);

  // One result for each property, with the causes that `known` lists set apart.
  std::vector<PropertyResult> Results(const std::vector<KnownBug>& known) const;
  const Coverage& coverage() const { return coverage_; }

 private:
  struct Ground {
    Domain domain;
    PropertyResult result;
    int64_t draws = 0;
  };

  std::optional<Turn> Next() override;
  Lesson Observe(const Turn& turn, const Attempt& attempt) override;
  void Investigate(Failure failure) override;

  bool WantsMore(const Ground& ground) const;
  // Queues each property's turns. Returns false if none wants more.
  bool BeginRound();
  Ground& GroundOf(const std::string& property);
  // The newest of a few cases that no cause foretells.
  Case Draw(Ground& ground, uint64_t seed);
  // Counts the failure as a hit of an earlier cause, if one explains it.
  bool Absorbed(const Case& test_case, const Finding& finding);
  // Blames PyTorch, and records the features that known bugs are matched on.
  Failure Annotate(Failure failure);
  bool ShowsAgain(Failure& failure, const Case& candidate, bool fresh);
  void Minimize(Failure& failure);
  // Spends what time is left on the changes that make each cause pass.
  void Explain(Clock::time_point deadline);

  Trial& trial_;
  const Progress& progress_;
  std::function<void(const Failure&)> on_finding_;
  std::list<Ground> grounds_;
  std::list<Cause> causes_;
  Coverage coverage_;
  HuntBudget budget_;
  uint64_t seed_ = 0;
  Names drawn_properties_;
  // The turns that are left in this round.
  std::deque<Ground*> round_;
  // The turn that is under way.
  Ground* current_ = nullptr;
  Clock::time_point turn_began_;
};

}  // namespace shardcheck
