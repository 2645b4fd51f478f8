// leaks: a save changes neither the model nor the optimizer, a load leaves its caller's dict alone,
// and neither changes a setting of the process.

#include <algorithm>

#include "properties/plan/steps.h"
#include "properties/plan/training.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

constexpr const char* kCallersDict = "the caller's dict";

// Something that a step must leave as it is, and the step that reports it.
struct Watched {
  std::string what;
  std::string observer;
};

void ExpectUnchanged(Plan& plan, const std::string& report, const std::string& step,
                     const std::string& what) {
  plan.checks.push_back({.form = Check::Form::kUnchanged,
                         .report = report,
                         .expected = report + " before",
                         .step = step,
                         .what = what,
                         .kind = Kind::kLeak});
}

void AddWatched(Plan& plan, const Step& step, const std::vector<Watched>& watched) {
  const auto observe = [&](const Watched& one, const char* suffix) {
    std::string name = fmt::format("{} at {}{}", one.what, step.name, suffix);
    plan.sharded.push_back(one.observer == "observe" ? ObserveStep(name, true)
                                                     : ReportStep(one.observer, name));
    return name;
  };
  for (const Watched& one : watched) observe(one, " before");
  plan.sharded.push_back(step);
  if (step.arguments.contains("watch"))
    ExpectUnchanged(plan, step.arguments["watch"], step.name, kCallersDict);
  for (const Watched& one : watched) ExpectUnchanged(plan, observe(one, ""), step.name, one.what);
}

void AddOptimizerCalls(const Setting& setting, Plan& plan, std::vector<Watched> watched) {
  const std::string& route = setting.test_case.route;
  const std::string built_in = route == kOwn ? "sharded" : route;
  const bool own_save = setting.Uses("save_optimizer");
  const bool own_load = setting.Uses("load_optimizer");
  const std::string save = own_save                           ? std::string(kOwn)
                           : own_load || route == "broadcast" ? "full"
                                                              : built_in;
  AddWatched(plan, {"save_optimizer", {{"route", save}, {"flags", Json::object()}}}, watched);
  if (own_save && !own_load) return;
  watched.pop_back();
  AddWatched(plan,
             {"load_optimizer",
              {{"route", own_load ? std::string(kOwn) : built_in},
               {"flags", Json::object()},
               {"watch", "optimizer dict"}}},
             watched);
}

Plan PlanLeaks(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Plan plan{.sharded = FilledSteps(setting, kShardedReport, KeepObjectsSteps(setting)),
            .source = setting.Source(setting.model.state)};
  const Watched settings = {"the process", "observe:settings"};
  std::vector<Watched> watched = {
      settings, {"the model", "observe"}, {"the model's modes", "observe:modes"}};
  const bool trains = IsOn(test_case, "with_optimizer");
  if (trains) {
    Append(plan.sharded, TrainedOptimizerSteps(setting));
    watched.push_back({"the optimizer", "observe:optimizer"});
  }
  if (IsOn(test_case, "settings")) {
    const std::string& dtype = test_case.model.dtype;
    plan.sharded.push_back({"prepare:unsettle", {{"dtype", dtype.empty() ? "float32" : dtype}}});
  }
  AddWatched(plan, SaveStep(PairedSaveRoute(setting), false), watched);
  if (trains) AddOptimizerCalls(setting, plan, watched);
  Step load = LoadStep(test_case);
  load.arguments["watch"] = "model dict";
  AddWatched(plan, load, {settings});
  plan.sharded.push_back({"prepare:settle"});
  // PyTorch's own loads change their dict. That must not hide what else a subject's does.
  const auto dicts =
      std::stable_partition(plan.checks.begin(), plan.checks.end(),
                            [](const Check& check) { return check.what != kCallersDict; });
  std::reverse(dicts, plan.checks.end());
  return plan;
}

PropertyOptions LeaksOptions(const Subject& subject, const std::vector<int>& /*worlds*/) {
  const auto trains = [](const Case& test_case) { return IsOn(test_case, "with_optimizer"); };
  Option with_optimizer = MakeOption("with_optimizer");
  with_optimizer.even = true;
  PropertyOptions options = {with_optimizer, MakeOption("settings")};
  for (const Option& option :
       HuntOptions(subject, {MakeOption("updates", trains), MakeOption("optimizer", trains),
                             MakeOption("scheduler", trains)})) {
    options.push_back(option);
  }
  return options;
}

std::optional<std::string> LeaksRule(const Setting& setting) {
  if (setting.model.HasQuantized() && setting.test_case.shard != "ddp" &&
      PairedSaveRoute(setting) != kOwn) {
    return "PyTorch's routes neither scatter nor gather quantised tensors; give the subject load= "
           "and save=";
  }
  return IsOn(setting.test_case, "with_optimizer") ? OptimizerRule(setting) : std::nullopt;
}

}  // namespace

Property LeaksProperty() {
  return {.name = "leaks",
          .builds_on = {"load", "save"},
          .needs = "a Python model",
          .plan = PlanLeaks,
          .options = LeaksOptions,
          .rule = LeaksRule,
          .capabilities = OptimizerCapabilities};
}

}  // namespace shardcheck
