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

// Wide values are written into the state, and only moved from there on.
Check UpdatedCheck(const Setting& setting, const char* name, const char* step) {
  return Check::Of(name, step,
                   setting.wide ? Check::Precision::kExact : Check::Precision::kUpdated);
}

void AddOptimizerSave(const Setting& setting, Plan& plan) {
  const Case& test_case = setting.test_case;
  std::string route = test_case.route == "broadcast" ? "full" : test_case.route;
  if (route == kOwn && !setting.Uses("save_optimizer")) route = "full";
  Json flags = OptimizerFlags(test_case);
  if (kCpuOffload.IsOn(test_case)) flags["cpu_offload"] = true;
  // An optimizer's own state_dict() has numbers for names. PyTorch documents that it gives a fresh
  // optimizer state in order to save it, so only what that does to the next update is judged.
  const bool judged = route != "state_dict" && !kUpdates.IsOn(test_case);
  const auto save = [&](const std::string& by, const Json& given) -> Step {
    return {Op::kSaveOptimizer,
            {{"route", by},
             {"flags", given},
             {"name", judged ? kSavedOptimizer : ""},
             {"groups", !kFlatten.IsOn(test_case)}}};
  };
  plan.reference().push_back(save("plain", Json::object()));
  plan.ranks().push_back(save(route, flags));
  if (!judged) return;
  plan.checks.push_back(UpdatedCheck(setting, kSavedOptimizer, "save_optimizer"));
  plan.checks.back().whole = route == "full";
}

void AddOptimizerLoad(const Setting& setting, Plan& plan) {
  const Case& test_case = setting.test_case;
  // Distributed Checkpoint reads only the keys that its caller already has, and a subject's own
  // load may go through it.
  const bool files = kVia.IsOn(test_case);
  const bool needs_keys = files || test_case.route == kOwn;
  plan.AddToBoth(NewOptimizerSteps(setting, needs_keys && kScheduler.IsOn(test_case)));
  plan.reference().push_back({Op::kLoadOptimizer, {{"route", "plain"}, {"flags", Json::object()}}});
  plan.ranks().push_back(
      {Op::kLoadOptimizer,
       {{"route", test_case.route}, {"flags", OptimizerFlags(test_case)}, {"files", files}}});
  const bool fresh = kUpdates.IsOn(test_case);
  plan.AddToBoth({{Op::kObserveOptimizer, {{"name", kRestored}, {"state", !fresh}}}});
  plan.checks.push_back(UpdatedCheck(setting, kRestored, "load_optimizer"));
  if (fresh) return;
  // Updates may round differently on a shard, but a rank gets back the very bits that it had.
  plan.checks.push_back({.form = Check::Form::kUnchanged,
                         .actual = {kRestored},
                         .expected = {kTrained},
                         .step = "load_optimizer",
                         .what = "the restored optimizer"});
}

Plan PlanOptimizer(const Setting& setting) {
  Plan plan(setting, FilledReferenceSteps(setting, kShardedReport),
            FilledSteps(setting, kShardedReport), setting.Source(setting.model.live));
  plan.checks = {FilledCheck(kShardedReport)};
  plan.AddToBoth(TrainedOptimizerSteps(setting));
  if (setting.wide) plan.AddToBoth({{Op::kFill}, {Op::kPrepareMoments}});
  plan.AddToBoth({ReportStep(Op::kObserveOptimizer, kTrained)});
  plan.checks.push_back(UpdatedCheck(setting, kTrained, "update"));
  plan.checks.back().premise = true;
  AddOptimizerSave(setting, plan);
  if (setting.test_case.route != kOwn || setting.Uses("load_optimizer"))
    AddOptimizerLoad(setting, plan);
  if (setting.wide) return plan;
  plan.AddToBoth({NextUpdateStep(), ObserveStep(kUpdated, true)});
  plan.checks.push_back(UpdatedCheck(setting, kUpdated, "update"));
  return plan;
}

Names OptimizerRoutes(const Subject& subject) {
  if (subject.Has("save_optimizer") || subject.Has("load_optimizer")) return {std::string(kOwn)};
  return LoadRoutes();
}

PropertyOptions OptimizerOptions(const Subject& subject, const std::vector<int>& /*worlds*/) {
  const auto stepped = [](const Case& test_case) { return !kUpdates.IsOn(test_case); };
  return RareOptions({kUpdates, kGradients.When(stepped),
                      kFlatten.OnRoutes({"sharded", "full", "broadcast"}),
                      kCpuOffload.OnRoutes({"sharded", "broadcast"})}) +
         PropertyOptions{kOptimizerKind.Rarely({"sgd", "adagrad", "rmsprop"}),
                         kGroups.Rarely({"empty_last", "empty_first", "subset", "with_frozen"}),
                         kScheduler,
                         kTarget.When(stepped),
                         kVia.OnRoutes({"sharded"}),
                         MagnitudesFor(subject)};
}

}  // namespace

Property OptimizerProperty() {
  return {.name = "optimizer",
          .needs = "a Python model with a parameter that is trained",
          .builds_on = {"names"},
          .routes_optimizer = true,
          .of_keys_or_optimizer = true,
          .plan = PlanOptimizer,
          .options = OptimizerOptions,
          .routes = OptimizerRoutes,
          .suits = [](const Inventory& model) { return !model.TrainedKeys().empty(); },
          .rule = OptimizerRule,
          .capabilities = OptimizerCapabilities};
}

}  // namespace shardcheck
