// reshard: files that one world saves hold one device's state, and restore it in another world.

#include "properties/reshard.h"

#include "harness/core/tensor/values.h"
#include "properties/plan/steps.h"
#include "properties/plan/training.h"
#include "properties/property.h"
#include "properties/rules.h"

namespace shardcheck {
namespace {

constexpr const char* kExtras = "values saved beside the model";
constexpr const char* kExtraState = "extra state";
constexpr const char* kResumed = "restored optimizer";
constexpr const char* kRestoredEarly = "restored before sharding";

Json ExtrasOf(const Case& test_case) {
  const std::string& kind = Chosen(test_case, "extras");
  const Json values = {
      {"epoch", 9}, {"name", "run"}, {"best", 0.25}, {"seen", {3, 1, 2}}, {"done", true}};
  return kind == "none"   ? Json::object()
         : kind == "flat" ? values
                          : Json{{"trainer", {{"progress", values}}}};
}

Step SaveFilesStep(const Setting& setting) {
  const Case& test_case = setting.test_case;
  if (test_case.route == kOwn && setting.Uses("write"))
    return {"save:own_files", {{"hook", "write"}}};
  if (test_case.route == "state_dict")
    return {"save:rank_file", {{"fsdp1_type", Chosen(test_case, "fsdp1_state")}}};
  if (test_case.route == "sharded") {
    return {"save:dcp",
            {{"form", Chosen(test_case, "format")},
             {"extras", ExtrasOf(test_case)},
             {"poison", kRankPoison}}};
  }
  const std::string route = PairedSaveRoute(setting);
  return {"save:file", {{"route", SavesWhole(route) ? route : "full"}}};
}

Step LoadFilesStep(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const bool plain = IsOn(test_case, "restore");
  if (test_case.route == kOwn && setting.Uses("write"))
    return {"load:own_files", {{"hook", plain ? "read_plain" : "read"}}};
  if (test_case.route == "state_dict")
    return {"load:rank_file", {{"fsdp1_type", Chosen(test_case, "fsdp1_state")}}};
  if (test_case.route == "sharded") {
    return {"load:dcp",
            {{"form", Chosen(test_case, "format")},
             {"extras", ExtrasOf(test_case)},
             {"name", kExtras}}};
  }
  return {"load:file", {{"route", plain ? ReferenceRoute(setting) : test_case.route}}};
}

// Updates change the model, so it is filled again before it is saved.
Steps BeforeSaving(const Setting& setting) {
  if (!IsOn(setting.test_case, "with_optimizer")) return {};
  Steps steps = TrainedOptimizerSteps(setting);
  steps.push_back({"fill"});
  return steps;
}

Steps ReferenceRoundTrip(const Setting& setting) {
  Steps steps = FilledReferenceSteps(setting, kFilledReport);
  Append(steps, BeforeSaving(setting));
  if (IsOn(setting.test_case, "with_optimizer"))
    steps.push_back(ReportStep("observe:optimizer", kResumed));
  Append(steps, {SaveStep("plain", true),
                 {"prepare:copy_saved"},
                 {"prepare:watch"},
                 PoisonStep(false),
                 {"load", {{"route", ReferenceRoute(setting)}, {"saved", true}}},
                 ReportStep("observe:extra_state", kExtraState),
                 ObserveStep(kLoadedReport, true),
                 {"observe:values", {{"name", kExtras}, {"values", ExtrasOf(setting.test_case)}}}});
  return steps;
}

Steps RestoreSteps(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const bool trains = IsOn(test_case, "with_optimizer");
  Steps restore = trains ? NewOptimizerSteps(setting, false) : Steps();
  Append(restore, {{"prepare:watch"}, PoisonStep(true)});
  Append(restore, HistorySteps(setting, true));
  Append(restore, {LoadFilesStep(setting), ReportStep("observe:extra_state", kExtraState)});
  if (trains) restore.push_back(ReportStep("observe:optimizer", kResumed));

  Steps steps;
  if (!IsOn(test_case, "restore")) {
    steps = ShardSteps(setting, test_case.route != kOwn);
    steps.push_back(ObserveStep(kShardedReport, false));
    Append(steps, restore);
  } else if (Chosen(test_case, "restore") == "one_device") {
    steps = BuildSteps(test_case.model, false, setting.control);
    Append(steps, restore);
  } else {
    Case eager = test_case;
    eager.meta = false;
    restore.push_back(ObserveStep(kRestoredEarly, true));
    steps = ShardSteps({setting.subject, eager, setting.model, setting.saved, setting.control},
                       false, restore);
    steps.push_back(ObserveStep(kShardedReport, false));
  }
  steps.push_back(ObserveStep(kLoadedReport, true));
  return steps;
}

std::vector<Check> ReshardChecks(const Setting& setting) {
  const Case& test_case = setting.test_case;
  std::vector<Check> checks = {FilledCheck(kFilledReport)};
  if (test_case.route != "state_dict") {
    checks.push_back({.form = Check::Form::kFiles,
                      .report = "files",
                      .expected = kSavedReport,
                      .step = "save",
                      .what = "saved files"});
  }
  for (const char* name : {kExtras, kExtraState, kResumed}) {
    checks.push_back({.report = name,
                      .expected = name,
                      .step = "load",
                      .what = name,
                      .precision = Check::Precision::kUpdated});
  }
  Check loaded = LoadedCheck();
  if (Chosen(test_case, "restore") == "before_sharding") {
    checks.push_back(loaded);
    checks.back().report = kRestoredEarly;
    checks.back().before = "";
    loaded.step = "shard";
  }
  checks.push_back(loaded);
  return checks;
}

Plan PlanReshard(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const Case from = SavingCase(test_case);
  const Setting saving{setting.subject, from, setting.model, setting.saved, setting.control};
  Plan plan{ReferenceRoundTrip(setting),        RestoreSteps(setting),
            setting.Source(setting.model.live), ReshardChecks(setting),
            FilledSteps(saving, kFilledReport), from.world};
  Append(plan.saving, BeforeSaving(setting));
  Append(plan.saving, {SaveFilesStep(setting), ReportStep("observe:values", "files")});
  plan.ends_on_one_device = Chosen(test_case, "restore") == "one_device";
  plan.keeps_files = true;
  if (from.shard == "dtensor_partial") plan.may_refuse = "save";
  // A rank's own file refers to the process groups of the world that wrote it.
  if (from.world == test_case.world && !plan.ends_on_one_device) {
    plan.sharded.insert(plan.sharded.begin(), plan.saving.begin(), plan.saving.end());
    plan.saving.clear();
  }
  return plan;
}

PropertyOptions ReshardOptions(const Subject& subject, const std::vector<int>& worlds) {
  const auto on = [](const Names& routes) {
    return [routes](const Case& test_case) { return Contains(routes, test_case.route); };
  };
  const auto portable = [&subject](const Case& c) {
    return c.route != "state_dict" && subject.reshards;
  };
  Option world = MakeOption("saved_world", portable);
  for (const int size : worlds) world.values.push_back(std::to_string(size));
  world.even = true;
  Option shard = MakeOption("saved_shard", portable);
  std::erase_if(shard.values, [&](const std::string& name) {
    return name != "same" && !Contains(subject.shards, name);
  });
  const bool restores_plain = !subject.Has("write") || subject.Has("read_plain");
  Option restore = MakeOption(
      "restore", [=](const Case& c) { return c.route != "state_dict" && restores_plain; });
  restore.even = subject.Has("write") && !subject.Has("read");
  PropertyOptions options = {world,
                             shard,
                             MakeOption("saved_wrappers",
                                        [=](const Case& c) {
                                          return portable(c) && !IsOn(c, "saved_shard") &&
                                                 c.stacks.size() + RecipesUsed(c).size() > 2;
                                        }),
                             restore,
                             MakeOption("format", on({"sharded"})),
                             MakeOption("extras", [](const Case& c) {
                               return c.route == "sharded" && Chosen(c, "format") != "safetensors";
                             })};
  Option fsdp1_state = MakeOption(
      "fsdp1_state", [](const Case& c) { return c.route == "state_dict" && UsesFsdp1(c); });
  fsdp1_state.even = true;
  const auto may_train = [](const Case& c) {
    return c.route != "state_dict" && Chosen(c, "format") != "safetensors" && !IsOn(c, "restore");
  };
  const auto may_rehearse = [](const Case& c) {
    return !IsOn(c, "restore") && !IsOn(c, "with_optimizer");
  };
  Option history = MakeOption("history", may_rehearse);
  std::erase(history.values, "freeze");
  for (const Option& option :
       HuntOptions(subject, {fsdp1_state, MakeOption("with_optimizer", may_train), history})) {
    options.push_back(option);
  }
  return options;
}

std::optional<std::string> ReshardRule(const Setting& setting) {
  const Case& test_case = setting.test_case;
  if (setting.model.HasQuantized())
    return "quantising a gathered tensor again changes it; quantized checks such a model";
  if (setting.Uses("write") && !setting.Uses("read") && !IsOn(test_case, "restore")) {
    return "the subject's files load only into a model that is not sharded yet";
  }
  if (Chosen(test_case, "format") == "safetensors" && !setting.model.ObjectKeys().empty()) {
    return "safetensors holds nothing but tensors";
  }
  if (Chosen(test_case, "format") == "safetensors" && setting.model.has_ties)
    return "safetensors refuses tensors that share memory";
  if (test_case.shard == "dtensor_partial" && Chosen(test_case, "restore") != "one_device") {
    return "a tensor that is a pending sum can be saved, but not loaded into or trained";
  }
  Case from = SavingCase(test_case);
  if (from.shard == "dtensor_partial" && IsOn(test_case, "with_optimizer")) {
    return "a tensor that is a pending sum can be saved, but not loaded into or trained";
  }
  if (IsOn(test_case, "with_optimizer")) {
    if (auto rule = OptimizerRule(setting)) return rule;
  }
  from.property = "save";
  from.options.clear();
  return ExcludingRule({setting.subject, from, setting.model, setting.saved});
}

Names ReshardCapabilities(const Setting& setting) {
  Case from = SavingCase(setting.test_case);
  from.property = "save";
  from.options.erase("history");
  Names needed = NeededCapabilities({setting.subject, from, setting.model, setting.saved});
  const std::string& format = Chosen(setting.test_case, "format");
  if (format != "dcp") needed.push_back(format == "dcp_async" ? "async_save" : format);
  return needed;
}

}  // namespace

Case SavingCase(const Case& test_case) {
  Case from = test_case;
  if (IsOn(test_case, "saved_world")) from.world = std::stoi(Chosen(test_case, "saved_world"));
  if (IsOn(test_case, "saved_shard")) from.shard = Chosen(test_case, "saved_shard");
  if (IsOn(test_case, "saved_shard") || IsOn(test_case, "saved_wrappers")) {
    from.stacks = {{"", ParseStack(from.shard)}};
  }
  return from;
}

Property ReshardProperty() {
  return {.name = "reshard",
          .counts_memory = true,
          .builds_on = {"load", "save"},
          .needs = "a Python model",
          .plan = PlanReshard,
          .routes =
              [](const Subject& subject) {
                return subject.Has("write") ? Names{std::string(kOwn)} : subject.loads;
              },
          .options = ReshardOptions,
          .rule = ReshardRule,
          .capabilities = ReshardCapabilities};
}

}  // namespace shardcheck
