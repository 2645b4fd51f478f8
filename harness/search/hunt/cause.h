#pragma once

#include <set>
#include <string>
#include <utility>

#include "harness/search/hunt/traits.h"
#include "harness/search/result.h"

namespace shardcheck {

// A shrunk failure, and the cases that are taken to fail for the same reason.
class Cause {
 public:
  explicit Cause(Failure failure);

  Failure& failure() { return failure_; }
  const Failure& failure() const { return failure_; }

  // Whether the finding reads alike, and the case has every trait that a smallest one kept.
  bool MayExplain(const Case& test_case, const Finding& finding) const;
  // Whether it has shown under the case's recipe and route together.
  bool HasShownWith(const Case& test_case) const;
  // Counts a case that failed for this reason.
  void Absorb(const Case& test_case);
  // Counts a shrunk case that reads alike, and differs only in the values of the same choices.
  // Returns whether it is one.
  bool AbsorbVariant(const Case& smallest, const Finding& finding);
  // Counts all the cases of a cause that was found apart from this one, if it is the same.
  bool AbsorbCause(const Cause& other);
  // Keeps a small case that showed it under another recipe, route or value.
  void Keep(Failure variant) { variants_.push_back(std::move(variant)); }

  // Its failure, with the bug that `known` takes it for. If the list does not cover one of the
  // variants, that is returned instead: it only looks like the same bug.
  Failure Reported(const std::vector<KnownBug>& known) const;
  // One small case for each other value of its choices that showed it. A release may mend one value
  // and not the next, so each deserves a repro script of its own.
  std::vector<Failure> WithOtherValues() const;

  // Whether the case would probably only show it again.
  bool Foretells(const Case& test_case) const;
  // Notes a case that it foretold, and that did not show it.
  void NoteMiss(const Case& test_case);

 private:
  using RecipeAndRoute = std::pair<std::string, std::string>;

  bool HasWhatItNeeds(const Case& test_case) const;

  Failure failure_;
  std::vector<Failure> variants_;
  std::string gist_;
  // Any one of these is enough.
  std::vector<Features> needs_;
  std::set<std::string> properties_;
  std::set<RecipeAndRoute> shown_;
  // Where it was expected by analogy, and did not show.
  std::set<RecipeAndRoute> cleared_;
  int world_min_;
  // Cases like those that showed it, which passed: sizes matter too.
  int misses_ = 0;
};

}  // namespace shardcheck
