// Steps and checks that plans share.
#pragma once

#include "properties/plan/plan.h"

namespace shardcheck {

// The report that every plan makes of the ranks' model once it is sharded.
inline constexpr const char* kShardedReport = "sharded";
// The same of a model that is filled and saved, where another is then loaded.
inline constexpr const char* kFilledReport = "filled";
inline constexpr const char* kLoadedReport = "loaded";
inline constexpr const char* kSavedReport = "saved";

// Builds the plain model, or the control in its place.
Steps BuildSteps(const Build& build, bool meta, bool control);
// Builds and shards the ranks' model. With `materialize`, a model built on meta gets storage.
// `between` runs on the plain model.
Steps ShardSteps(const Setting& setting, bool materialize, const Steps& between = {});
// Builds and shards a model that holds the source, and reports it as `name`.
Steps FilledSteps(const Setting& setting, const std::string& name, Steps between = {});
// The same on one device.
Steps FilledReferenceSteps(const Setting& setting, const std::string& name);
Check FilledCheck(const std::string& name);

// Keeps the state that is no tensor, so that it can be loaded back.
Steps KeepObjectsSteps(const Setting& setting);
// What the option `history` asks for.
Steps HistorySteps(const Setting& setting, bool on_ranks);
Step PoisonStep(bool on_ranks);
// The subject's own load on one device, or load_state_dict.
std::string ReferenceRoute(const Setting& setting);
// Loads the source by the case's route.
Step LoadStep(const Case& test_case);
Check LoadedCheck();
// Whether a subject's own load is given the model as it was built, even on meta. It then owes the
// non-persistent buffers too.
bool OwnLoadOwesTransients(const Setting& setting);
Check SavedCheck(const std::string& route);

// Whether a save route must give whole, plain tensors.
bool SavesWhole(const std::string& route);
// For a case that has a load route: the save that goes with it.
std::string PairedSaveRoute(const Setting& setting);
// Saves on the ranks that the route gives a result to.
Step SaveStep(const std::string& route, bool values, const std::string& name = kSavedReport);
Step ObserveStep(const std::string& name, bool values);
// A step that only makes the report `name`.
Step ReportStep(Op op, const std::string& name);

// The plain load, up to the report of its result. The caller adds the checks.
Plan PlanLoadSteps(const Setting& setting);

// Whether the option `history` runs the model.
bool HistoryRunsForward(const Case& test_case);

// The recipes of a case's stacks, each once.
Names RecipesUsed(const Case& test_case);
bool UsesFsdp1(const Case& test_case);

}  // namespace shardcheck
