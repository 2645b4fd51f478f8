// names: under any wrapper stack, model and optimizer keys are the plain model's.

#include <algorithm>

#include "properties/plan/steps.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

Plan PlanNames(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Plan plan{BuildSteps(test_case.model, false, setting.control), ShardSteps(setting, true), {}};
  plan.reference.push_back(SaveStep("plain", false));
  plan.sharded.push_back(ObserveStep(kShardedReport, false));
  plan.sharded.push_back(SaveStep(test_case.route, false));
  for (const char* name : {kSavedReport, "optimizer state", "optimizer groups"}) {
    plan.checks.push_back({.report = name, .expected = name, .what = name, .objects = false});
  }
  const std::vector<const Holding*> parameters = setting.model.Parameters();
  if (std::any_of(parameters.begin(), parameters.end(), [](auto* p) { return p->trainable; })) {
    const bool own = setting.subject.own_save_optimizer && !setting.control;
    plan.reference.push_back({"name_optimizer", {{"route", "plain"}}});
    plan.sharded.push_back({"name_optimizer", {{"route", own ? kOwn : "pytorch"}}});
  }
  return plan;
}

Verdict JudgeNames(const Setting& setting, const Observed& observed) {
  if (observed.reference.reports.at("saved").holdings().empty()) {
    return Verdict::Of(Verdict::Outcome::kInconclusive, "the model has no key to compare");
  }
  for (const std::string name : {"saved", "optimizer state", "optimizer groups"}) {
    const Report* expected = observed.reference.Find(name);
    if (expected == nullptr) continue;
    const bool of_model = name == "saved";
    if (auto finding = CompareKeys(*expected, Sightings(observed.sharded, name),
                                   of_model ? "model state" : name)) {
      finding->step = of_model ? "save" : "name_optimizer";
      if (!of_model && !setting.subject.own_save_optimizer) {
        finding->lines.push_back({"keys from",
                                  "get_optimizer_state_dict; if you save optimizers in another "
                                  "way, give the subject save_optimizer="});
      }
      return Verdict::Of(*finding);
    }
  }
  return {};
}

}  // namespace

Property NamesProperty() {
  return {.name = "names",
          .loads = false,
          .wraps_by_default = true,
          .basic = true,
          .needs = "a save, if it is written in C++",
          .plan = PlanNames,
          .judge = JudgeNames,
          .options = [](const Subject& subject, const std::vector<int>&) {
            return HuntOptions(subject);
          }};
}

}  // namespace shardcheck
