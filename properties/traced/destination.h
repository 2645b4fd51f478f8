// The steps that build, load and read a mapping's destination.
#pragma once

#include "properties/traced/probing.h"

namespace shardcheck {

// Gives ranks the source's own values for `keys`, which need a source to be built there.
// Those of `replaceable` that have one value throughout are left to the checkpoint.
Steps KeepSourceSteps(const Build& build, const Names& keys, const Names& replaceable = {});
Step IntoStep(const Build& build);
// The generators get `seed` first. `again` says that it is not this destination's first load.
Step LoadDestinationStep(int seed = 0, bool again = false);
Step ObserveDestinationStep(const std::string& name, bool values = true);

// One load into a new, poisoned destination for each pass.
Probing ProbingOfMapping(const Subject& subject, const Case& test_case, const Inventory& source);

}  // namespace shardcheck
