// optimizer: an optimizer's state is saved and restored as on one device, and so is its next
// update.

#include "properties/plan/steps.h"
#include "properties/plan/training.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

constexpr const char* kTrained = "trained optimizer";
constexpr const char* kSavedOptimizer = "saved optimizer";
constexpr const char* kRestored = "restored optimizer";
constexpr const char* kUpdated = "model after the next update";

Check UpdatedCheck(const char* name, const char* step) {
  return {.report = name,
          .expected = name,
          .step = step,
          .what = name,
          .precision = Check::Precision::kUpdated};
}

void AddOptimizerSave(const Setting& setting, Plan& plan) {
  const Case& test_case = setting.test_case;
  std::string route = test_case.route == "broadcast" ? "full" : test_case.route;
  if (route == kOwn && !setting.Uses("save_optimizer")) route = "full";
  Json flags = OptimizerFlags(test_case);
  if (IsOn(test_case, "cpu_offload")) flags["cpu_offload"] = true;
  // An optimizer's own state_dict() has numbers for names. PyTorch documents that it gives a fresh
  // optimizer state in order to save it, so only what that does to the next update is judged.
  const bool judged = route != "state_dict" && !IsOn(test_case, "updates");
  const auto save = [&](const std::string& by, const Json& given) -> Step {
    return {"save_optimizer",
            {{"route", by},
             {"flags", given},
             {"name", judged ? kSavedOptimizer : ""},
             {"groups", !IsOn(test_case, "flatten_optimizer_state_dict")}}};
  };
  plan.reference.push_back(save("plain", Json::object()));
  plan.sharded.push_back(save(route, flags));
  if (!judged) return;
  plan.checks.push_back(UpdatedCheck(kSavedOptimizer, "save_optimizer"));
  plan.checks.back().whole = route == "full";
}

void AddOptimizerLoad(const Setting& setting, Plan& plan) {
  const Case& test_case = setting.test_case;
  // Distributed Checkpoint reads only the keys that its caller already has, and a subject's own
  // load may go through it.
  const bool files = IsOn(test_case, "via");
  const bool needs_keys = files || test_case.route == kOwn;
  plan.AddToBoth(NewOptimizerSteps(setting, needs_keys && IsOn(test_case, "scheduler")));
  plan.reference.push_back({"load_optimizer", {{"route", "plain"}, {"flags", Json::object()}}});
  plan.sharded.push_back(
      {"load_optimizer",
       {{"route", test_case.route}, {"flags", OptimizerFlags(test_case)}, {"files", files}}});
  const bool fresh = IsOn(test_case, "updates");
  plan.AddToBoth({{"observe:optimizer", {{"name", kRestored}, {"state", !fresh}}}});
  plan.checks.push_back(UpdatedCheck(kRestored, "load_optimizer"));
  if (fresh) return;
  // Updates may round differently on a shard, but a rank gets back the very bits that it had.
  plan.checks.push_back({.form = Check::Form::kUnchanged,
                         .report = kRestored,
                         .expected = kTrained,
                         .step = "load_optimizer",
                         .what = "the restored optimizer",
                         .kind = Kind::kValues});
}

Plan PlanOptimizer(const Setting& setting) {
  Plan plan{FilledReferenceSteps(setting, kShardedReport),
            FilledSteps(setting, kShardedReport),
            setting.Source(setting.model.live),
            {FilledCheck(kShardedReport)}};
  plan.AddToBoth(TrainedOptimizerSteps(setting));
  plan.AddToBoth({ReportStep("observe:optimizer", kTrained)});
  plan.checks.push_back(UpdatedCheck(kTrained, "update"));
  plan.checks.back().premise = true;
  AddOptimizerSave(setting, plan);
  if (setting.test_case.route != kOwn || setting.Uses("load_optimizer"))
    AddOptimizerLoad(setting, plan);
  plan.AddToBoth({NextUpdateStep(), ObserveStep(kUpdated, true)});
  plan.checks.push_back(UpdatedCheck(kUpdated, "update"));
  return plan;
}

Names OptimizerRoutes(const Subject& subject) {
  if (subject.Has("save_optimizer") || subject.Has("load_optimizer")) return {std::string(kOwn)};
  return LoadRoutes();
}

PropertyOptions OptimizerOptions(const Subject& subject, const std::vector<int>& /*worlds*/) {
  const auto on = [](const Names& routes) {
    return [routes](const Case& test_case) { return Contains(routes, test_case.route); };
  };
  const auto stepped = [](const Case& test_case) { return !IsOn(test_case, "updates"); };
  PropertyOptions options = HuntOptions(
      subject, {MakeOption("updates"), MakeOption("gradients", stepped),
                MakeOption("flatten_optimizer_state_dict", on({"sharded", "full", "broadcast"})),
                MakeOption("cpu_offload", on({"sharded", "broadcast"}))});
  Option groups = MakeOption("groups");
  Option kinds = MakeOption("optimizer");
  if (!subject.generated) {
    groups.values = {"one", "two"};
    kinds.values = {"adam", "momentum", "adamw"};
  }
  options.insert(options.end(),
                 {kinds, groups, MakeOption("scheduler"), MakeOption("target", stepped),
                  MakeOption("via", on({"sharded"}))});
  return options;
}

}  // namespace

Property OptimizerProperty() {
  return {.name = "optimizer",
          .builds_on = {"names"},
          .needs = "a Python model with a parameter that is trained",
          .plan = PlanOptimizer,
          .routes = OptimizerRoutes,
          .options = OptimizerOptions,
          .suits = [](const Inventory& model) { return !model.TrainedKeys().empty(); },
          .rule = OptimizerRule,
          .capabilities = OptimizerCapabilities};
}

}  // namespace shardcheck
