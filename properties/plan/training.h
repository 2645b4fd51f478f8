#pragma once

#include "properties/plan/plan.h"

namespace shardcheck {

// The options that describe a case's optimizer.
inline const Option kOptimizerKind = {"optimizer",
                                      {"adam", "momentum", "sgd", "adamw", "adagrad", "rmsprop"}};
inline const Option kGroups = {
    "groups", {"one", "two", "empty_last", "empty_first", "subset", "with_frozen"}};
inline const Option kUpdates = {"updates", {"some", "none"}};
inline const Option kGradients = {"gradients", {"cleared", "kept", "one_missing"}};
inline const Option kTarget = {"target", {"fresh", "stepped"}};
inline const Option kScheduler = {"scheduler"};
inline const Option kFlatten = {"flatten_optimizer_state_dict"};

// Makes the optimizer, and gives it the past that the options ask for.
Steps TrainedOptimizerSteps(const Setting& setting);
// Makes one of the same shape with other settings, as a job that resumes would.
Steps NewOptimizerSteps(const Setting& setting, bool scheduler);
// The update whose result shows whether a restore was complete.
Step NextUpdateStep();
// Follows the subject's own load with its own update, if it has one, and checks that the model is
// still what one device loaded. An optimizer's stale copy of the weights would undo the load.
void AddIdleUpdate(const Setting& setting, Plan& plan);

// The StateDictOptions for an optimizer's save and load.
Json OptimizerFlags(const Case& test_case);
std::optional<std::string> OptimizerRule(const Setting& setting);
Names OptimizerCapabilities(const Setting& setting);

}  // namespace shardcheck
