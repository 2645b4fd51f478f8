// names: under any wrapper stack, model and optimizer keys are the plain model's.

#include <algorithm>

#include "properties/plan/steps.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

Check KeysCheck(const std::string& report, const std::string& step) {
  Check check = Check::Of(report, step);
  check.form = Check::Form::kKeys;
  return check;
}

Plan PlanNames(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Plan plan(setting, BuildSteps(test_case.model, false, setting.control), ShardSteps(setting, true),
            {});
  plan.ending_first = true;
  plan.reference().push_back(SaveStep("plain", false));
  Append(plan.ranks(), {ObserveStep(kShardedReport, false), SaveStep(test_case.route, false)});
  Check& saved = plan.checks.emplace_back(KeysCheck(kSavedReport, "save"));
  saved.what = "model state";
  saved.needs_entries = true;

  const std::vector<const Holding*> parameters = setting.model.Parameters();
  if (std::none_of(parameters.begin(), parameters.end(), [](auto* p) { return p->trainable; }))
    return plan;
  const bool own = setting.subject.own_save_optimizer;
  plan.reference().push_back({Op::kNameOptimizer, {{"route", "plain"}}});
  plan.ranks().push_back(
      {Op::kNameOptimizer, {{"route", own && !setting.control ? kOwn : "pytorch"}}});
  for (const char* report : {kOptimizerStateKeys, kOptimizerGroupKeys}) {
    Check& check = plan.checks.emplace_back(KeysCheck(report, "name_optimizer"));
    if (own) continue;
    check.origin =
        "get_optimizer_state_dict; if you save optimizers in another way, give the subject "
        "save_optimizer=";
  }
  return plan;
}

}  // namespace

Property NamesProperty() {
  return {.name = "names",
          .needs = "a save, if it is written in C++",
          .draws_like = "optimizer",
          .loads = false,
          .of_keys_or_optimizer = true,
          .wraps_by_default = true,
          .basic = true,
          .plan = PlanNames,
          .options = [](const Subject&, const std::vector<int>&) { return RareOptions(); }};
}

}  // namespace shardcheck
