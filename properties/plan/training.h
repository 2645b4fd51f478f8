// The optimizer that a case's options describe.
#pragma once

#include "properties/plan/plan.h"

namespace shardcheck {

// Makes the optimizer, and gives it the past that the options ask for.
Steps TrainedOptimizerSteps(const Setting& setting);
// Makes one of the same shape with other settings, as a job that resumes would.
Steps NewOptimizerSteps(const Setting& setting, bool scheduler);
// The update whose result shows whether a restore was complete.
Step NextUpdateStep();

// The StateDictOptions for an optimizer's save and load.
Json OptimizerFlags(const Case& test_case);
std::optional<std::string> OptimizerRule(const Setting& setting);
Names OptimizerCapabilities(const Setting& setting);

}  // namespace shardcheck
