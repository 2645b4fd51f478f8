// leaks: a save changes neither the model nor the optimizer, a load leaves its caller's dict alone,
// and neither changes a setting of the process.

#include <algorithm>

#include "properties/plan/steps.h"
#include "properties/plan/training.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

const Option kSettings = {"settings", {"default", "unusual"}};

// Something that a step must leave as it is, and the step that reports it.
struct Watched {
  std::string what;
  Code code;
  Op observer;
  // Its latest report, if it has one. No step has come since.
  std::string seen = {};
};

void ExpectUnchanged(Plan& plan, const std::string& before, const std::string& after,
                     const Step& step, const std::string& what, Code code) {
  plan.checks.push_back({.form = Check::Form::kUnchanged,
                         .actual = {after},
                         .expected = {before},
                         .step = Label(step),
                         .what = what,
                         .code = code});
}

void AddWatched(Plan& plan, const Step& step, std::vector<Watched>& watched) {
  const auto observe = [&](Watched& one, const char* moment) {
    one.seen = fmt::format("{} {} {}", one.what, moment, Label(step));
    plan.ranks().push_back(one.observer == Op::kObserve ? ObserveStep(one.seen, true)
                                                        : ReportStep(one.observer, one.seen));
  };
  for (Watched& one : watched) {
    if (one.seen.empty()) observe(one, "before");
  }
  plan.ranks().push_back(step);
  if (const std::string dict = step.arguments.value("watch", ""); !dict.empty()) {
    for (const bool as_given : {true, false}) {
      ExpectUnchanged(plan, dict + " before", as_given ? dict + " as given" : dict, step,
                      "the caller's dict", Code::kArgumentChanged);
      plan.checks.back().as_given = as_given;
    }
  }
  for (Watched& one : watched) {
    const std::string before = one.seen;
    observe(one, "after");
    ExpectUnchanged(plan, before, one.seen, step, one.what, one.code);
  }
}

void AddOptimizerCalls(const Setting& setting, Plan& plan, std::vector<Watched>& watched) {
  const std::string& route = setting.test_case.route;
  const std::string built_in = route == kOwn ? "sharded" : route;
  const bool own_save = setting.Uses("save_optimizer");
  const bool own_load = setting.Uses("load_optimizer");
  const std::string save = own_save                           ? std::string(kOwn)
                           : own_load || route == "broadcast" ? "full"
                                                              : built_in;
  AddWatched(plan, {Op::kSaveOptimizer, {{"route", save}, {"flags", Json::object()}}}, watched);
  if (own_save && !own_load) return;
  watched.pop_back();
  AddWatched(plan,
             {Op::kLoadOptimizer,
              {{"route", own_load ? std::string(kOwn) : built_in},
               {"flags", Json::object()},
               {"watch", "optimizer dict"}}},
             watched);
}

Plan PlanLeaks(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Plan plan(setting, {}, FilledSteps(setting, kShardedReport, KeepObjectsSteps(setting)),
            setting.Source(setting.model.state));
  Step load = LoadStep(test_case);
  load.arguments["watch"] = "model dict";
  // PyTorch's own load changes its dict, so most cases of most subjects come to this control.
  const bool only_dict = setting.sought != nullptr &&
                         setting.sought->code == Code::kArgumentChanged &&
                         setting.sought->step == Label(load);
  std::vector<Watched> watched = {{"the process", Code::kSettingChanged, Op::kObserveSettings},
                                  {"the model", Code::kModelChanged, Op::kObserve},
                                  {"the model's modes", Code::kModelChanged, Op::kObserveModes}};
  const bool trains = kWithOptimizer.IsOn(test_case) && !only_dict;
  if (trains) {
    Append(plan.ranks(), TrainedOptimizerSteps(setting));
    watched.push_back({"the optimizer", Code::kOptimizerChanged, Op::kObserveOptimizer});
  }
  if (kSettings.IsOn(test_case)) {
    const std::string& dtype = test_case.model.dtype;
    plan.ranks().push_back({Op::kPrepareUnsettle, {{"dtype", dtype.empty() ? "float32" : dtype}}});
  }
  if (!only_dict) AddWatched(plan, SaveStep(PairedSaveRoute(setting), false), watched);
  if (trains) AddOptimizerCalls(setting, plan, watched);
  // A load is meant to change the model.
  watched.erase(watched.begin() + (only_dict ? 0 : 1), watched.end());
  AddWatched(plan, load, watched);
  plan.ranks().push_back({Op::kPrepareSettle});
  // PyTorch's own loads replace a dict's entries, and that must not hide what a subject's does. So
  // entries come last, and of those an own optimizer load's first: half the cases have none.
  const bool own_optimizer_load = setting.subject.Has("load_optimizer");
  std::ranges::stable_sort(plan.checks, {}, [&](const Check& check) {
    if (check.code != Code::kArgumentChanged) return 0;
    return check.as_given ? 1 : (check.step == Label(load)) == own_optimizer_load ? 3 : 2;
  });
  return plan;
}

PropertyOptions LeaksOptions(const Subject& /*subject*/, const std::vector<int>& /*worlds*/) {
  const auto trains = [](const Case& test_case) { return kWithOptimizer.IsOn(test_case); };
  return PropertyOptions{kWithOptimizer.Evenly(), kSettings} +
         RareOptions({kUpdates.When(trains), kOptimizerKind.When(trains), kScheduler.When(trains)});
}

std::optional<std::string> LeaksRule(const Setting& setting) {
  if (setting.model.HasQuantized() && setting.test_case.shard != "ddp" &&
      PairedSaveRoute(setting) != kOwn) {
    return "PyTorch's routes neither scatter nor gather quantised tensors; give the subject load= "
           "and save=";
  }
  return kWithOptimizer.IsOn(setting.test_case) ? OptimizerRule(setting) : std::nullopt;
}

}  // namespace

Property LeaksProperty() {
  return {.name = "leaks",
          .needs = "a Python model",
          .builds_on = {"load", "save"},
          .draws_like = "optimizer",
          .plan = PlanLeaks,
          .options = LeaksOptions,
          .rule = LeaksRule,
          .capabilities = OptimizerCapabilities};
}

}  // namespace shardcheck
