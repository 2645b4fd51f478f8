#pragma once

#include <set>
#include <string>

#include "harness/hunt/traits.h"
#include "harness/search/result.h"

namespace shardcheck {

// A shrunk failure, and the cases that are taken to fail for the same reason.
class Cause {
 public:
  explicit Cause(Failure failure);

  Failure& failure() { return failure_; }
  const Failure& failure() const { return failure_; }

  // Whether the case has every trait that a smallest one kept.
  bool HasWhatItNeeds(const Case& test_case) const;
  // Whether, too, the finding reads alike.
  bool MayExplain(const Case& test_case, const Finding& finding) const;
  // Whether it has shown under the case's recipe and route, or with `in_property`, there too.
  bool HasShownWith(const Case& test_case, bool in_property) const;
  // Counts a case that failed for this reason.
  void Absorb(const Case& test_case);
  // Counts a shrunk case that reads alike, and differs only in the values of the same choices.
  // Returns whether it is one.
  bool AbsorbVariant(const Case& smallest, const Finding& finding);

  // Whether the case would probably only show it again.
  bool Foretells(const Case& test_case) const;
  // Notes a case that it would have foretold, and that passed: sizes matter too.
  void NotePass() { ++passes_; }

 private:
  Failure failure_;
  std::string gist_;
  // Any one of these is enough.
  std::vector<Features> needs_;
  // Of Words: each property, recipe and route that it has shown with.
  Features settings_;
  int world_min_;
  int passes_ = 0;
};

}  // namespace shardcheck
