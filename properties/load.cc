// load: after a checkpoint is loaded, every rank holds its part of what one device holds.
#include "properties/plan/steps.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

Plan PlanLoad(const Setting& setting) {
  Plan plan = PlanLoadSteps(setting);
  Check source = LoadedCheck();
  source.form = Check::Form::kSource;
  Check loaded = LoadedCheck();
  loaded.objects = false;
  loaded.needs_entries = true;
  plan.checks = {source, loaded};
  return plan;
}

PropertyOptions LoadOptions(const Subject& /*subject*/, const std::vector<int>& /*worlds*/) {
  const auto takes_flags = [](const Case& test_case) { return test_case.route != "state_dict"; };
  return RareOptions({kHistory, kStridedValues, kCpuOffload.When(takes_flags)});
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
