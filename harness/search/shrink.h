#pragma once

#include <functional>
#include <vector>

#include "harness/core/base/clock.h"
#include "harness/search/domain.h"

namespace shardcheck {

struct ShrinkBudget {
  int runs_max = 600;
  Seconds duration_max{60};
};

// Cases that are smaller than `test_case`, boldest first. Smaller means, in this order: fewer
// ranks, fewer wrappers, default options, values nearer the start of their spaces, earlier choices.
// `units` are the submodules that a stack may move to.
std::vector<Case> SmallerCases(const Domain& domain, const Names& units, const Case& test_case);

// Moves to any smaller case that `fails`, until none does. The last case for which `fails` returned
// true is the smallest. Returns false if the budget ran out first.
bool Shrink(const Domain& domain, const Names& units, const Case& test_case,
            const ShrinkBudget& budget, const std::function<bool(const Case&)>& fails);

// The case's stacks without one recipe, and what was taken out, for each that can go.
std::vector<std::pair<Stacks, std::string>> WithoutOneRecipe(const Case& test_case);

}  // namespace shardcheck
