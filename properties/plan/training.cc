#include "properties/plan/training.h"

#include "properties/plan/steps.h"

namespace shardcheck {
namespace {

// Large enough for one update to show in bfloat16.
constexpr double kLearningRate = 0.25;

std::pair<std::string, Json> OptimizerKind(const Case& test_case) {
  static const std::map<std::string, std::pair<std::string, Json>> kinds = {
      {"adam", {"Adam", Json::object()}},
      {"momentum", {"SGD", {{"momentum", 0.5}, {"dampening", 0.25}}}},
      {"sgd", {"SGD", Json::object()}},
      {"adamw", {"AdamW", {{"amsgrad", true}, {"weight_decay", 0.125}}}},
      {"adagrad", {"Adagrad", {{"lr_decay", 0.25}}}},
      {"rmsprop", {"RMSprop", {{"momentum", 0.5}, {"alpha", 0.5}}}}};
  return kinds.at(kOptimizerKind.In(test_case));
}

Json ParameterGroups(const Setting& setting, double rate) {
  const std::string& shape = kGroups.In(setting.test_case);
  Names keys = setting.model.TrainedKeys();
  if (shape == "with_frozen") {
    for (const std::string& key : setting.model.FrozenKeys()) keys.push_back(key);
  }
  std::vector<Names> groups = {keys};
  if (shape == "two" || shape == "subset")
    groups = {{keys.begin() + 1, keys.end()}, {keys.front()}};
  if (shape == "subset") groups.pop_back();
  if (shape == "empty_last") groups.emplace_back();
  if (shape == "empty_first") groups.emplace(groups.begin());
  Json made = Json::array();
  for (const Names& group : groups) {
    made.push_back({{"params", group}, {"lr", rate}});
    rate /= 2;
  }
  return made;
}

Step MakeOptimizerStep(const Setting& setting, double rate, bool scheduler) {
  auto [kind, settings] = OptimizerKind(setting.test_case);
  settings["lr"] = rate;
  return {Op::kPrepareOptimizer,
          {{"kind", kind},
           {"settings", settings},
           {"groups", ParameterGroups(setting, rate)},
           {"scheduler", scheduler}}};
}

}  // namespace

Steps TrainedOptimizerSteps(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Steps steps = {MakeOptimizerStep(setting, kLearningRate, kScheduler.IsOn(test_case))};
  if (kUpdates.IsOn(test_case)) return steps;
  const std::string& gradients = kGradients.In(test_case);
  for (const double scale : {0.5, 1.0}) {
    steps.push_back(
        {Op::kPrepareUpdate,
         {{"scale", scale},
          {"unused", gradients == "one_missing" ? setting.model.TrainedKeys().back() : ""},
          {"keep_gradients", gradients == "kept"}}});
  }
  return steps;
}

Steps NewOptimizerSteps(const Setting& setting, bool scheduler) {
  Steps steps = {MakeOptimizerStep(setting, 3 * kLearningRate, scheduler)};
  if (kTarget.IsOn(setting.test_case)) steps.push_back({Op::kPrepareUpdate, {{"scale", 0.125}}});
  return steps;
}

Step NextUpdateStep() { return {Op::kUpdate, {{"scale", 0.25}}}; }

void AddIdleUpdate(const Setting& setting, Plan& plan) {
  if (!setting.Uses("idle_update") || !setting.values || setting.test_case.route != kOwn) return;
  constexpr const char* kUpdated = "model after an update at a learning rate of 0";
  Append(plan.ranks(), {{Op::kUpdate, {{"idle", true}}}, ObserveStep(kUpdated, true)});
  Check& check = plan.checks.emplace_back(Check::Of(kUpdated, "update"));
  check.expected.report = kLoadedReport;
  check.objects = check.control_has_it = false;
}

Json OptimizerFlags(const Case& test_case) {
  Json flags = Json::object();
  if (kFlatten.IsOn(test_case)) flags["flatten_optimizer_state_dict"] = true;
  return flags;
}

std::optional<std::string> OptimizerRule(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const size_t trained = setting.model.TrainedKeys().size();
  const bool leaves_out =
      kGroups.In(test_case) == "subset" || kGradients.In(test_case) == "one_missing";
  const bool singles_out = leaves_out || kGroups.In(test_case) == "two";
  if (trained == 0) return "the model has no parameter that is trained";
  if (singles_out && trained < 2) return "the model has only one parameter that is trained";
  if (singles_out && Contains(RecipesUsed(test_case), "fsdp1")) {
    return "FSDP1 without use_orig_params cannot treat one parameter apart";
  }
  if (leaves_out && UsesFsdp1(test_case))
    return "FSDP1 needs optimizer state for every trained parameter of a unit";
  if (singles_out && test_case.shard == kOwn) {
    return "the subject's own shard may flatten parameters, so none is treated apart";
  }
  return std::nullopt;
}

Names OptimizerCapabilities(const Setting& setting) {
  return {"optimizer:" + OptimizerKind(setting.test_case).first};
}

}  // namespace shardcheck
