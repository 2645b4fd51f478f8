#pragma once

#include <set>
#include <string>

#include "harness/search/trial.h"

namespace shardcheck {

// Words for what a case exercises, such as "fsdp1>checkpoint", "route=full" and "tied". Known bugs
// are described by them, and the search steers by them. docs/reference/known-bugs.md lists them.
using Features = std::set<std::string>;

// What a subject's own functions were seen to do.
struct Habits {
  std::optional<Stacks> stacks;
  std::optional<SeenRoute> route;
};

Habits ObserveHabits(const Attempt& attempt);

// The first rank's trace of a hook that called PyTorch in the step that failed. May be null.
const HookTrace* CallAtFault(const Attempt& attempt);

// The features that can be told before the case runs.
Features PredictFeatures(const Case& test_case, const Inventory& model, const Habits& habits);

// Those, and how the tensors came to lie.
Features ObserveFeatures(const Case& test_case, const Inventory& model, const Attempt& attempt);

// Throws BadInput unless some case can have the feature.
void RequireFeature(const std::string& word);

// Of a shrunk case's features, the nestings that its failure is taken to need.
Features NeededNestings(const Case& smallest);

bool HasAll(const Features& features, const Features& wanted);

}  // namespace shardcheck
