// load: after a checkpoint is loaded, every rank holds its part of what one device holds.

#include <algorithm>

#include "properties/plan/steps.h"
#include "properties/plan/training.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

// Puts a load of other values before the poison.
void LoadTwice(Steps& steps) {
  Step first = *std::ranges::find(steps, Op::kLoad, &Step::op);
  first.arguments["other"] = true;
  steps.insert(std::ranges::find(steps, Op::kPoison, &Step::op), first);
}

Plan PlanLoad(const Setting& setting) {
  Plan plan = PlanLoadSteps(setting);
  if (kLoads.IsOn(setting.test_case) && setting.values && !setting.model.IsLarge()) {
    for (Stage& stage : plan.stages) LoadTwice(stage.steps);
  }
  Check source = LoadedCheck();
  source.form = Check::Form::kSource;
  Check loaded = LoadedCheck();
  loaded.objects = false;
  loaded.needs_entries = true;
  loaded.transients = OwnLoadOwesTransients(setting);
  // load_state_dict(assign=True) keeps them on one device too.
  loaded.any_strides = kStridedValues.IsOn(setting.test_case) && !setting.subject.generated;
  plan.checks = {source, loaded};
  AddIdleUpdate(setting, plan);
  return plan;
}

PropertyOptions LoadOptions(const Subject& subject, const std::vector<int>& /*worlds*/) {
  const auto takes_flags = [](const Case& test_case) { return test_case.route != "state_dict"; };
  PropertyOptions options = RareOptions({kHistory, kStridedValues, kCpuOffload.When(takes_flags)});
  // These cost memory that a plain load does not.
  const bool is_cheap = !subject.compiled && !subject.has_weights && !subject.counts_memory;
  if (is_cheap && Contains(subject.loads, kOwn)) {
    const Names passes = {"forward", "inference", "backward"};
    options[0] = kHistory.When([](const Case& test_case) { return !test_case.meta; })
                     .Without(subject.Has("outputs") && !subject.own_reference ? Names() : passes);
    options[1] = kStridedValues;
  }
  // One device may refuse a checkpoint of another build.
  const auto same_build = [](const Case& test_case) { return test_case.model == test_case.saved; };
  options.push_back(kLoads.When(same_build).Without(is_cheap ? Names() : kLoads.values));
  options.push_back(MagnitudesFor(subject));
  return options;
}

}  // namespace

Property LoadProperty() {
  return {.name = "load",
          .result = kLoadedReport,
          .draws_lenient = true,
          .basic = true,
          .with_real_weights = true,
          .counts_memory = true,
          .moves_model = true,
          .plan = PlanLoad,
          .options = LoadOptions,
          .adopt = [](const Case& test_case, const std::string& step) {
            return step == "load" ? std::optional(test_case) : std::nullopt;
          }};
}

}  // namespace shardcheck
