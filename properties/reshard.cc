// reshard: files that one world saves hold one device's state, and restore it in another world.

#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "properties/plan/steps.h"
#include "properties/plan/training.h"
#include "properties/property.h"
#include "properties/rules.h"
#include "properties/traced/file_map.h"

namespace shardcheck {
namespace {

constexpr const char* kExtras = "values saved beside the model";
constexpr const char* kExtraState = "extra state";
constexpr const char* kResumed = "restored optimizer";
constexpr const char* kRestoredEarly = "restored before sharding";

constexpr const char* kSavingStage = "saving";

Names SameOr(Names values) {
  values.insert(values.begin(), "same");
  return values;
}

Names WorldsUpTo(int most) {
  Names worlds;
  for (int world = 1; world <= most; ++world) worlds.push_back(std::to_string(world));
  return worlds;
}

const Option kSavedWorld = {.name = "saved_world",
                            .values = SameOr(WorldsUpTo(kWorldMax)),
                            .even = true,
                            .same_as = [](const Case& c) { return std::to_string(c.world); }};
const Option kSavedShard = {.name = "saved_shard",
                            .values = SameOr(ShardingRecipes()),
                            .same_as = [](const Case& c) { return c.shard; }};
const Option kSavedWrappers = {"saved_wrappers", {"same", "none"}};
const Option kRestore = {"restore", {"after_sharding", "before_sharding", "one_device"}};
const Option kFormat = {"format", {"dcp", "dcp_async", "safetensors"}};
const Option kExtraValues = {"extras", {"none", "flat", "nested"}};

Case SavedFrom(const Case& test_case) {
  Case from = test_case;
  if (kSavedWorld.IsOn(test_case)) from.world = std::stoi(kSavedWorld.In(test_case));
  if (kSavedShard.IsOn(test_case)) from.shard = kSavedShard.In(test_case);
  if (kSavedShard.IsOn(test_case) || kSavedWrappers.IsOn(test_case)) {
    from.stacks = {{"", ParseStack(from.shard)}};
  }
  return from;
}

Json ExtrasOf(const Case& test_case) {
  const std::string& kind = kExtraValues.In(test_case);
  const Json values = {
      {"epoch", 9}, {"name", "run"}, {"best", 0.25}, {"seen", {3, 1, 2}}, {"done", true}};
  return kind == "none"   ? Json::object()
         : kind == "flat" ? values
                          : Json{{"trainer", {{"progress", values}}}};
}

Step SaveFilesStep(const Setting& setting) {
  const Case& test_case = setting.test_case;
  if (test_case.route == kOwn && setting.Uses("write"))
    return {Op::kSaveOwnFiles, {{"hook", "write"}}};
  if (test_case.route == "state_dict")
    return {Op::kSaveRankFile, {{"fsdp1_type", kFsdp1State.In(test_case)}}};
  if (test_case.route == "sharded") {
    return {Op::kSaveDcp,
            {{"form", kFormat.In(test_case)},
             {"extras", ExtrasOf(test_case)},
             {"poison", kRankPoison}}};
  }
  const std::string route = PairedSaveRoute(setting);
  return {Op::kSaveFile, {{"route", SavesWhole(route) ? route : "full"}}};
}

// Whether the modules' versions, a state dict's `_metadata`, reach the load. PyTorch's functions
// leave them out of a full dict.
bool KeepsVersions(const Setting& setting) {
  const std::string& route = setting.test_case.route;
  return route == kOwn ? setting.Uses("write") || PairedSaveRoute(setting) == kOwn
                       : !IsFullRoute(route);
}

Step LoadFilesStep(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const bool plain = kRestore.IsOn(test_case);
  if (test_case.route == kOwn && setting.Uses("write"))
    return {Op::kLoadOwnFiles, {{"hook", plain ? "read_plain" : "read"}}};
  if (test_case.route == "state_dict")
    return {Op::kLoadRankFile, {{"fsdp1_type", kFsdp1State.In(test_case)}}};
  if (test_case.route == "sharded") {
    return {Op::kLoadDcp,
            {{"form", kFormat.In(test_case)}, {"extras", ExtrasOf(test_case)}, {"name", kExtras}}};
  }
  Step load = {Op::kLoadFile,
               {{"route", plain ? ReferenceRoute(setting) : test_case.route},
                {"versions", KeepsVersions(setting)}}};
  // A save may leave out what the subject ignores, which only its own load can be expected to know.
  for (const Holding& entry : setting.model.state.holdings()) {
    if (load.arguments["route"] != kOwn && entry.role != Role::kObject &&
        MatchesAny(setting.subject.ignore, entry.key))
      load.arguments["ignored"].push_back(entry.key);
  }
  return load;
}

// Updates change the model, so it is filled again before it is saved.
Steps BeforeSaving(const Setting& setting) {
  if (!kWithOptimizer.IsOn(setting.test_case)) return {};
  Steps steps = TrainedOptimizerSteps(setting);
  steps.push_back({Op::kFill});
  return steps;
}

// The keys that the subject's files are meant to hold.
Names WrittenKeys(const Setting& setting) {
  Names keys;
  for (const Holding& entry : setting.model.state.holdings()) {
    if (MatchesAny(setting.subject.writes, entry.key)) keys.push_back(entry.key);
  }
  return keys;
}

Step ReferenceLoadStep(const Setting& setting) {
  Step load = {
      Op::kLoad,
      {{"route", ReferenceRoute(setting)}, {"saved", true}, {"versions", KeepsVersions(setting)}}};
  if (!setting.subject.writes.empty() && !setting.control)
    load.arguments.update({{"keys", WrittenKeys(setting)}, {"strict", false}, {"versions", false}});
  return load;
}

Steps ReferenceRoundTrip(const Setting& setting) {
  Steps steps = FilledReferenceSteps(setting, kFilledReport);
  Append(steps, BeforeSaving(setting));
  if (kWithOptimizer.IsOn(setting.test_case))
    steps.push_back(ReportStep(Op::kObserveOptimizer, kResumed));
  Append(steps,
         {SaveStep("plain", true),
          {Op::kPrepareCopySaved},
          {Op::kPrepareWatch},
          PoisonStep(false),
          ReferenceLoadStep(setting),
          ReportStep(Op::kObserveExtraState, kExtraState),
          ObserveStep(kLoadedReport, true),
          {Op::kObserveValues, {{"name", kExtras}, {"values", ExtrasOf(setting.test_case)}}}});
  return steps;
}

Steps RestoreSteps(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const bool trains = kWithOptimizer.IsOn(test_case);
  Steps restore = trains ? NewOptimizerSteps(setting, false) : Steps();
  Append(restore, {{Op::kPrepareWatch}, PoisonStep(true)});
  Append(restore, HistorySteps(setting, true));
  Append(restore, {LoadFilesStep(setting), ReportStep(Op::kObserveExtraState, kExtraState)});
  if (trains) restore.push_back(ReportStep(Op::kObserveOptimizer, kResumed));

  Steps steps;
  if (!kRestore.IsOn(test_case)) {
    steps = ShardSteps(setting, test_case.route != kOwn);
    steps.push_back(ObserveStep(kShardedReport, false));
    Append(steps, restore);
  } else if (kRestore.In(test_case) == "one_device") {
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

// `saving` is the stage that saves.
std::vector<Check> ReshardChecks(const Setting& setting, const std::string& saving) {
  const Case& test_case = setting.test_case;
  std::vector<Check> checks = {FilledCheck(kFilledReport)};
  checks.back().actual.stage = saving;
  if (test_case.route != "state_dict") {
    checks.push_back({.form = Check::Form::kFiles,
                      .actual = {"files", saving},
                      .expected = {kSavedReport, kReferenceStage},
                      .step = "save",
                      .what = "saved files"});
  }
  const auto add_restored = [&](const char* name) -> Check& {
    return checks.emplace_back(Check::Of(name, "load", Check::Precision::kUpdated));
  };
  if (test_case.route == "sharded") add_restored(kExtras);
  add_restored(kExtraState).control_has_it = false;
  if (kWithOptimizer.IsOn(test_case)) add_restored(kResumed);
  Check loaded = LoadedCheck();
  loaded.transients = OwnLoadOwesTransients(setting);
  if (kRestore.In(test_case) == "before_sharding") {
    checks.push_back(loaded);
    checks.back().actual.report = kRestoredEarly;
    checks.back().before = "";
    loaded.step = "shard";
  }
  checks.push_back(loaded);
  return checks;
}

Plan PlanReshard(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const Case from = SavedFrom(test_case);
  Steps saving = FilledSteps({setting.subject, from, setting.model, setting.saved, setting.control},
                             kFilledReport);
  Append(saving, BeforeSaving(setting));
  Append(saving, {SaveFilesStep(setting), ReportStep(Op::kObserveValues, "files")});

  Plan plan(setting, ReferenceRoundTrip(setting), RestoreSteps(setting),
            setting.Source(setting.model.live));
  if (kRestore.In(test_case) == "one_device") plan.stages.back().world = kSingleDevice;
  // A rank's own file refers to the process groups of the world that wrote it.
  const bool one_world = from.world == plan.stages.back().world;
  if (one_world) {
    plan.ranks().insert(plan.ranks().begin(), saving.begin(), saving.end());
  } else {
    plan.stages.insert(plan.stages.begin() + 1, {kSavingStage, from.world, saving});
  }
  plan.checks = ReshardChecks(setting, one_world ? kRanksStage : kSavingStage);
  if (!kRestore.IsOn(test_case)) AddIdleUpdate(setting, plan);
  plan.keeps_files = true;
  if (from.shard == "dtensor_partial") plan.may_refuse = "save";
  return plan;
}

// The option with only its default and those of `values` that it has.
Option Among(const Option& option, const Names& values) {
  Names others(option.values.begin() + 1, option.values.end());
  std::erase_if(others, [&](const std::string& value) { return Contains(values, value); });
  return option.Without(others);
}

PropertyOptions ReshardOptions(const Subject& subject, const std::vector<int>& worlds) {
  const auto shared = [](const Case& c) { return c.route != "state_dict"; };
  const auto portable = [=, &subject](const Case& c) { return shared(c) && subject.reshards; };
  const auto wrapped = [=](const Case& c) {
    return portable(c) && !kSavedShard.IsOn(c) && c.stacks.size() + RecipesUsed(c).size() > 2;
  };
  const auto holds_objects = [](const Case& c) { return kFormat.In(c) != "safetensors"; };
  const auto takes_extras = [=](const Case& c) { return c.route == "sharded" && holds_objects(c); };
  const auto by_fsdp1 = [=](const Case& c) { return !shared(c) && UsesFsdp1(c); };
  const auto may_train = [=](const Case& c) {
    return shared(c) && holds_objects(c) && !kRestore.IsOn(c);
  };
  const auto may_rehearse = [](const Case& c) {
    return !kRestore.IsOn(c) && !kWithOptimizer.IsOn(c);
  };

  Names sizes;
  for (const int size : worlds) sizes.push_back(std::to_string(size));
  const bool restores_plain = !subject.Has("write") || subject.Has("read_plain");
  Option restore = kRestore.When([=](const Case& c) { return shared(c) && restores_plain; });
  restore.even = subject.Has("write") && !subject.Has("read");
  Option saved_world = Among(kSavedWorld, sizes).When(portable);
  // Most of the hunt's cases stay in one small world, which is cheap.
  saved_world.even = !subject.generated;
  return PropertyOptions{saved_world,
                         Among(kSavedShard, subject.shards).When(portable),
                         kSavedWrappers.When(wrapped),
                         restore,
                         kFormat.OnRoutes({"sharded"}),
                         kExtraValues.When(takes_extras)} +
         RareOptions({kFsdp1State.When(by_fsdp1), kWithOptimizer.When(may_train),
                      kHistory.When(may_rehearse).Without({"freeze"})}) +
         PropertyOptions{MagnitudesFor(subject)};
}

// A subject's own files are most like Distributed Checkpoint's, and its own load like a full one.
bool ReshardControl(const Accusation& failed, Case& control) {
  if (failed.test_case.route == kOwn && !failed.seen)
    control.route = failed.subject.Has("write") ? "sharded" : "full";
  return true;
}

std::optional<std::string> ReshardRule(const Setting& setting) {
  const Case& test_case = setting.test_case;
  if (!setting.subject.writes.empty() && WrittenKeys(setting).empty())
    return "the subject's writes matches no key of the model";
  if (setting.model.HasQuantized())
    return "quantising a gathered tensor again changes it; quantized checks such a model";
  if (setting.Uses("write") && !setting.Uses("read") && !kRestore.IsOn(test_case)) {
    return "the subject's files load only into a model that is not sharded yet";
  }
  if (kFormat.In(test_case) == "safetensors" && !setting.model.ObjectKeys().empty()) {
    return "safetensors holds nothing but tensors";
  }
  if (kFormat.In(test_case) == "safetensors" && setting.model.has_ties)
    return "safetensors refuses tensors that share memory";
  if (test_case.shard == "dtensor_partial" && kRestore.In(test_case) != "one_device") {
    return "a tensor that is a pending sum can be saved, but not loaded into or trained";
  }
  Case from = SavedFrom(test_case);
  if (from.shard == "dtensor_partial" && kWithOptimizer.IsOn(test_case)) {
    return "a tensor that is a pending sum can be saved, but not loaded into or trained";
  }
  if (kWithOptimizer.IsOn(test_case)) {
    if (auto rule = OptimizerRule(setting)) return rule;
  }
  from.property = "save";
  from.options.clear();
  return ExcludingRule({setting.subject, from, setting.model, setting.saved});
}

Names ReshardCapabilities(const Setting& setting) {
  Case from = SavedFrom(setting.test_case);
  from.property = "save";
  from.options.erase("history");
  Names needed = NeededCapabilities({setting.subject, from, setting.model, setting.saved});
  const std::string& format = kFormat.In(setting.test_case);
  if (format != "dcp") needed.push_back(format == "dcp_async" ? "async_save" : format);
  return needed;
}

}  // namespace

Property ReshardProperty() {
  return {.name = "reshard",
          .needs = "a Python model",
          .builds_on = {"load", "save"},
          .counts_memory = true,
          .moves_model = true,
          .plan = PlanReshard,
          .options = ReshardOptions,
          .routes =
              [](const Subject& subject) {
                return subject.Has("write") ? Names{std::string(kOwn)} : subject.loads;
              },
          .rule = ReshardRule,
          .capabilities = ReshardCapabilities,
          .saves_own =
              [](const Subject& subject) {
                return subject.Has("write") ||
                       (subject.Saves(kOwn) && subject.loads != Names{"sharded"});
              },
          .only_saves = [](const Case& test_case) { return kRestore.IsOn(test_case); },
          .saving = SavedFrom,
          .control = ReshardControl,
          .follow_up = TraceOwnFiles};
}

}  // namespace shardcheck
