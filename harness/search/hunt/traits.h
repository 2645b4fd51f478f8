#pragma once

#include "harness/search/features.h"

namespace shardcheck {

// What is unusual about a generated case, in words: "tie=across_blocks", "scheduler=yes",
// "sharding>checkpoint". Sizes, the recipe, the route and the property are not among them.
Features Traits(const Case& test_case);

// The traits, with the property, the recipe, the route and the world size.
Features Words(const Case& test_case);

// What a finding is, without the names and numbers that vary from case to case.
std::string Gist(const Finding& finding);

// The traits of a shrunk case that its failure is taken to need.
Features NeedsOf(const Case& smallest);

// "groups" for "groups=empty_last". A missing, an extra and a misshapen key take different paths.
Features ChoicesIn(const Features& traits);

}  // namespace shardcheck
