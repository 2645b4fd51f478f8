#pragma once

#include <cstdint>

#include "harness/search/domain.h"

namespace shardcheck {

// A case is drawn in three parts, because its stacks depend on the model that its builds give.
// All are pure functions of their arguments.

// Everything but the stacks below the root. Favours sizes that split unevenly over the world.
Case DrawCase(const Domain& domain, uint64_t seed);

// Which submodules are units of their own, and the order of the wrappers round each.
Stacks DrawStacks(const Domain& domain, const std::string& shard, const Inventory& model,
                  uint64_t seed);

// The case with the property's options drawn, once its stacks are known.
Case DrawOptions(const Domain& domain, Case test_case, uint64_t seed);

// Gives the options that go in turn the values that they have in a search's case number `turn`.
Case TakeTurns(const Domain& domain, Case test_case, uint64_t seed, int64_t turn);

}  // namespace shardcheck
