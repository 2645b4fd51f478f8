// quantized: a tensor subclass, NF4 above all, loads and gathers to exactly what quantising the
// whole weight gives, and the trained adapters beside it load and save by themselves.

#include "properties/plan/steps.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

constexpr const char* kAdapters = "saved adapters";
const Option kPart = {"part", {"whole", "adapters"}, true};

Names AdapterKeys(const Inventory& model) {
  Names keys;
  for (const Holding* parameter : model.Parameters()) {
    if (parameter->trainable && model.state.Find(parameter->key) != nullptr)
      keys.push_back(parameter->key);
  }
  return keys;
}

// As a fine-tuning job does: the base model first, then the adapters.
void LoadInTwoParts(const Setting& setting, Plan& plan) {
  const Names adapters = AdapterKeys(setting.model);
  Names base;
  for (const Holding& entry : setting.model.state.holdings()) {
    if (!Contains(adapters, entry.key)) base.push_back(entry.key);
  }
  for (const Names& keys : {base, adapters}) {
    const auto load = [&](const std::string& route) -> Step {
      return {Op::kLoad, {{"route", route}, {"strict", false}, {"keys", keys}}};
    };
    plan.reference().push_back(load("plain"));
    plan.ranks().push_back(load(setting.test_case.route));
  }
}

Plan PlanQuantized(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Plan plan = PlanLoadSteps(setting);
  plan.checks = {LoadedCheck()};
  if (kPart.IsOn(test_case)) {
    // The last two steps are the load and its report.
    for (Stage& stage : plan.stages) stage.steps.resize(stage.steps.size() - 2);
    LoadInTwoParts(setting, plan);
    plan.AddToBoth({ObserveStep(kLoadedReport, true)});
  }
  const std::string route = PairedSaveRoute(setting);
  const bool gathers = route == kOwn || !setting.model.HasQuantized() || setting.control;
  const auto add_save = [&](const std::string& by, const char* name) {
    plan.reference().push_back(SaveStep("plain", true, name));
    plan.ranks().push_back(SaveStep(by, true, name));
    Check& check =
        plan.checks.emplace_back(by == "adapters" ? Check::Of(name, "save") : SavedCheck(by));
    check.whole = SavesWhole(by);
    check.precision = Check::Precision::kExact;
  };
  add_save(gathers ? route : "state_dict", kSavedReport);
  if (!setting.Uses("save_adapters")) return plan;
  add_save("adapters", kAdapters);
  Json& kept = plan.reference().back().arguments["keys"] = Json::object();
  for (const std::string& key : AdapterKeys(setting.model)) kept[key] = key;
  return plan;
}

PropertyOptions QuantizedOptions(const Subject& subject, const std::vector<int>& /*worlds*/) {
  // Only a lenient load takes a part of the state.
  const bool lenient = subject.strict == false && !subject.own_reference;
  return {kPart.When([lenient](const Case& c) { return c.route != kOwn || lenient; })};
}

std::optional<std::string> AdaptersRule(const Setting& setting) {
  if (kPart.IsOn(setting.test_case) &&
      (AdapterKeys(setting.model).empty() || setting.model.FrozenKeys().empty())) {
    return "the model has no trained adapters beside frozen weights";
  }
  return std::nullopt;
}

}  // namespace

Property QuantizedProperty() {
  return {.name = "quantized",
          .needs = "a Python model that holds a tensor subclass, such as NF4",
          .plan = PlanQuantized,
          .options = QuantizedOptions,
          .suits = [](const Inventory& model) { return model.HasSubclass(); },
          .rule = AdaptersRule};
}

}  // namespace shardcheck
