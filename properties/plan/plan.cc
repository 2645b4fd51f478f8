#include "properties/plan/plan.h"

namespace shardcheck {

State Setting::Source(const Report& report) const {
  return values ? GenerateState(report, test_case.data_seed, weights) : State();
}

void Append(Steps& steps, const Steps& more) {
  steps.insert(steps.end(), more.begin(), more.end());
}

void Plan::AddToBoth(const Steps& steps) {
  Append(reference, steps);
  Append(sharded, steps);
}

void RemoveValues(const Setting& setting, Plan& plan) {
  Json entries = Json::array();
  for (const Holding& entry : setting.saved.state.holdings()) {
    if (entry.role == Role::kObject) continue;
    entries.push_back(
        {{"key", entry.key}, {"dtype", Info(entry.dtype).name}, {"shape", entry.shape}});
  }
  for (Steps* steps : {&plan.reference, &plan.sharded}) {
    Steps kept;
    for (Step& step : *steps) {
      if (Contains({"fill", "poison", "materialize"}, step.name)) continue;
      if (step.name == "build") step.arguments["meta"] = true;
      if (step.name == "load" || step.name == "save") {
        kept.push_back(
            {"prepare:blank_source", {{"entries", step.name == "load" ? entries : Json::array()}}});
      }
      kept.push_back(std::move(step));
    }
    *steps = std::move(kept);
  }
}

}  // namespace shardcheck
