#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/judge/keys.h"

namespace shardcheck {

using Tolerances = std::map<std::string, Tolerance>;

// The tolerance of each of `expected`'s tensors. A user's rule comes first. Otherwise a tensor that
// is the `source`'s, moved or rounded once, must be exact, and a computed one gets the default.
Tolerances ChooseTolerances(const Report& expected, const State& source,
                            const std::vector<ToleranceRule>& rules);

// What ranks are held to.
struct Expectation {
  // With values.
  const Report& report;
  const Tolerances& tolerances;
  // The step that a finding is laid to, and the name of the dict in explanations.
  std::string step;
  std::string what;
  // The plain model as built, if `report` is of a live model; then ties are compared too.
  const Report* built = nullptr;
  // Models built on the meta device have no values outside what they were given.
  bool meta = false;
  // Unless the subject's own load owes them their non-persistent buffers too.
  bool transients = false;
  bool any_strides = false;
  // Whether every tensor must be a plain, whole one.
  bool whole = false;
  // Whether both sides were poisoned first. Elements that one device left so are not owed.
  bool poisoned = false;
  // Whether what is no tensor is compared by value, and not only by its key.
  bool objects = false;
  // Without values, only some ranks are seen, and each local shape is held to its layout.
  bool values = true;
  // Whether the values were computed, so that a wide tolerance is no user's mistake to warn of.
  bool computed = false;
};

// Compares keys, ties, layouts, shapes, dtypes and values, with each rank's shards placed by our
// own layout model.
Verdict JudgeTensors(const Expectation& expected, const std::vector<Sighting>& sightings);

}  // namespace shardcheck
