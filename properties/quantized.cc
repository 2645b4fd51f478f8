// quantized: a tensor subclass, NF4 above all, loads and gathers to exactly what quantising the
// whole weight gives, and the trained adapters beside it load and save by themselves.

#include "properties/plan/steps.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

constexpr const char* kAdapters = "saved adapters";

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
      return {"load", {{"route", route}, {"strict", false}, {"keys", keys}}};
    };
    plan.reference.push_back(load("plain"));
    plan.sharded.push_back(load(setting.test_case.route));
  }
}

Plan PlanQuantized(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Plan plan = LoadProperty().plan(setting);
  if (IsOn(test_case, "part")) {
    // The last two steps are the load and its report.
    for (Steps* steps : {&plan.reference, &plan.sharded}) steps->resize(steps->size() - 2);
    LoadInTwoParts(setting, plan);
    plan.AddToBoth({ObserveStep(kLoadedReport, true)});
  }
  const std::string route = PairedSaveRoute(setting);
  const bool gathers = route == kOwn || !setting.model.HasQuantized() || setting.control;
  const auto add_save = [&](const std::string& by, const char* name) {
    plan.reference.push_back(SaveStep("plain", true, name));
    plan.sharded.push_back(SaveStep(by, true, name));
    plan.checks.push_back({.report = name,
                           .expected = name,
                           .step = "save",
                           .what = by == "adapters" ? name : "saved state",
                           .whole = SavesWhole(by),
                           .precision = Check::Precision::kExact});
  };
  add_save(gathers ? route : "state_dict", kSavedReport);
  if (!setting.Uses("save_adapters")) return plan;
  add_save("adapters", kAdapters);
  Json& kept = plan.reference.back().arguments["keys"] = Json::object();
  for (const std::string& key : AdapterKeys(setting.model)) kept[key] = key;
  return plan;
}

PropertyOptions QuantizedOptions(const Subject& subject, const std::vector<int>& /*worlds*/) {
  // Only a lenient load takes a part of the state.
  const bool lenient = subject.strict == false && !subject.own_reference;
  Option part = MakeOption("part", [lenient](const Case& c) { return c.route != kOwn || lenient; });
  part.even = true;
  return {part};
}

std::optional<std::string> AdaptersRule(const Setting& setting) {
  if (IsOn(setting.test_case, "part") &&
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
