#include "properties/plan/plan.h"

#include <algorithm>

namespace shardcheck {

State Setting::Source(const Report& report) const {
  return values ? GenerateState(report, test_case.data_seed, weights, wide) : State();
}

void Append(Steps& steps, const Steps& more) {
  steps.insert(steps.end(), more.begin(), more.end());
}

Check Check::Of(const std::string& name, const std::string& step, Precision precision) {
  return {.actual = {name},
          .expected = {name, kReferenceStage},
          .step = step,
          .what = name,
          .precision = precision};
}

Plan::Plan(const Setting& setting, Steps reference, Steps ranks, State source)
    : stages{{kReferenceStage, kSingleDevice, std::move(reference)},
             {kRanksStage, setting.test_case.world, std::move(ranks)}},
      source(std::move(source)) {}

void Plan::AddToBoth(const Steps& steps) {
  Append(reference(), steps);
  Append(ranks(), steps);
}

std::pair<size_t, size_t> Plan::Locate(const Side& side) const {
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const Steps& steps = stages[stage].steps;
    for (size_t step = 0; stages[stage].name == side.stage && step < steps.size(); ++step) {
      if (Reports(steps[step], side.report)) return {stage, step};
    }
  }
  throw std::logic_error(fmt::format("no step of '{}' reports '{}'", side.stage, side.report));
}

void Plan::Validate() const {
  for (const Check& check : checks)
    SHARDCHECK_ASSERT(Locate(check.expected).first <= Locate(check.actual).first);
}

size_t Plan::CheckAgainst(const std::string& report) const {
  const auto found = std::find_if(checks.begin(), checks.end(), [&](const Check& check) {
    return check.form == Check::Form::kTensors && check.expected.report == report;
  });
  SHARDCHECK_ASSERT(found != checks.end());
  return found - checks.begin();
}

void RemoveValues(const Setting& setting, Plan& plan) {
  Json entries = Json::array();
  for (const Holding& entry : setting.saved.state.holdings()) {
    if (entry.role == Role::kObject) continue;
    entries.push_back(
        {{"key", entry.key}, {"dtype", Info(entry.dtype).name}, {"shape", entry.shape}});
  }
  for (Stage& stage : plan.stages) {
    for (Step& step : std::exchange(stage.steps, {})) {
      if (step.op == Op::kFill || step.op == Op::kPoison || step.op == Op::kMaterialize) continue;
      if (step.op == Op::kBuild) step.arguments["meta"] = true;
      if (step.op == Op::kLoad || step.op == Op::kSave) {
        stage.steps.push_back({Op::kPrepareBlankSource,
                               {{"entries", step.op == Op::kLoad ? entries : Json::array()}}});
      }
      stage.steps.push_back(std::move(step));
    }
  }
}

}  // namespace shardcheck
