#include "properties/plan/steps.h"

#include <algorithm>
#include <array>

#include "harness/core/tensor/values.h"

namespace shardcheck {
namespace {

// set_model_state_dict fills a meta model by assigning. Like load_state_dict(assign=True) on one
// device, that unties weights and keeps the checkpoint's dtype, so such models get storage first.
bool LoadsOntoMeta(const Setting& setting) {
  const Case& test_case = setting.test_case;
  if (test_case.route == kOwn) return true;
  if (setting.call != nullptr) return setting.call->on_meta;
  return (test_case.route == "full" || test_case.route == "broadcast") && test_case.shard != kOwn &&
         !setting.model.has_ties && test_case.model == test_case.saved;
}

}  // namespace

Steps BuildSteps(const Build& build, bool meta, bool control) {
  Steps steps = {{Op::kBuild,
                  {{"params", build.params},
                   {"dtype", build.dtype.empty() ? Json() : Json(build.dtype)},
                   {"meta", meta}}}};
  if (control) steps.push_back({Op::kSimplify});
  return steps;
}

Steps ShardSteps(const Setting& setting, bool materialize, const Steps& between) {
  const Case& test_case = setting.test_case;
  // A subject's own function needs the subject's model, so its control is made while sharding.
  const bool own = test_case.shard == kOwn;
  // Storage cannot be given to a tensor subclass from outside.
  const bool meta = test_case.meta && !(materialize && setting.model.HasSubclass());
  Steps steps = BuildSteps(test_case.model, meta, setting.control && !own);
  Append(steps, between);
  Step shard = {Op::kShard, {{"stacks", own ? Json() : EncodeStacks(test_case.stacks)}}};
  if (own && setting.control) shard.arguments["control"] = true;
  if (kCheckpointing.IsOn(test_case)) shard.arguments["checkpoint_last"] = true;
  steps.push_back(shard);
  if (materialize && meta) steps.push_back({Op::kMaterialize});
  return steps;
}

Steps FilledSteps(const Setting& setting, const std::string& name, Steps between) {
  // A subclass's shards cannot be written one by one.
  const bool early = setting.model.HasSubclass();
  if (early) between.push_back({Op::kFill});
  Steps steps = ShardSteps(setting, true, between);
  if (!early) steps.push_back({Op::kFill});
  steps.push_back(ObserveStep(name, true));
  return steps;
}

Steps FilledReferenceSteps(const Setting& setting, const std::string& name) {
  Steps steps = BuildSteps(setting.test_case.model, false, setting.control);
  Append(steps, {{Op::kFill}, ObserveStep(name, true)});
  return steps;
}

Check FilledCheck(const std::string& name) {
  Check check = Check::Of(name, "shard");
  check.what = "model";
  check.before = name;
  check.of_model = check.live = check.premise = true;
  return check;
}

Steps KeepObjectsSteps(const Setting& setting) {
  const Names keys = setting.model.ObjectKeys();
  return keys.empty() ? Steps() : Steps{{Op::kKeepObjects, {{"keys", keys}}}};
}

Steps HistorySteps(const Setting& setting, bool on_ranks) {
  const std::string& history = kHistory.In(setting.test_case);
  if (history == "freeze") {
    return {
        {Op::kPrepareHistory, {{"history", history}, {"key", setting.model.TrainedKeys().at(0)}}}};
  }
  // A pass leaves nothing behind in the hunt's models.
  if (history == "none" || (!on_ranks && setting.subject.generated)) return {};
  return {{Op::kPrepareHistory, {{"history", history}}}};
}

Step PoisonStep(bool on_ranks) {
  return {Op::kPoison,
          {{"base", on_ranks ? kRankPoison : kReferencePoison},
           {"period", on_ranks ? kPoisonPeriod : 1}}};
}

std::string ReferenceRoute(const Setting& setting) {
  return setting.subject.own_reference && !setting.control ? "reference" : "plain";
}

Step LoadStep(const Case& test_case) {
  Step load = {Op::kLoad, {{"route", test_case.route}, {"strict", test_case.strict}}};
  if (kCpuOffload.IsOn(test_case)) load.arguments["flags"] = {{"cpu_offload", true}};
  if (kStridedValues.IsOn(test_case)) load.arguments["strided"] = true;
  return load;
}

Check LoadedCheck() {
  Check check = Check::Of(kLoadedReport, "load");
  check.what = "model";
  check.before = kShardedReport;
  check.of_model = check.live = check.poisoned = true;
  return check;
}

bool OwnLoadOwesTransients(const Setting& setting) {
  return setting.test_case.route == kOwn && !kHistory.IsOn(setting.test_case);
}

Check SavedCheck(const std::string& route) {
  Check check = Check::Of(kSavedReport, "save");
  check.what = "saved state";
  check.of_model = true;
  check.whole = SavesWhole(route);
  return check;
}

bool SavesWhole(const std::string& route) {
  return !Contains(SaveRoutes(), route) || IsFullRoute(route);
}

std::string PairedSaveRoute(const Setting& setting) {
  const std::string& load = setting.test_case.route;
  const Names& saves = setting.subject.saves;
  std::string paired = load == "broadcast" ? "rank0" : load == kOwn ? "full" : load;
  return Contains(saves, paired) || setting.control ? paired : saves.front();
}

Step SaveStep(const std::string& route, bool values, const std::string& name) {
  const bool every_rank = Contains({"plain", "state_dict", "sharded", "full"}, route);
  return {Op::kSave,
          {{"route", route}, {"values", values}, {"every_rank", every_rank}, {"name", name}}};
}

Step ObserveStep(const std::string& name, bool values) {
  return {Op::kObserve, {{"name", name}, {"values", values}}};
}

Step ReportStep(Op op, const std::string& name) { return {op, {{"name", name}}}; }

Plan PlanLoadSteps(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const bool has_past = kHistory.IsOn(test_case);
  const bool onto_meta = LoadsOntoMeta(setting) && !has_past;
  Plan plan(setting, BuildSteps(test_case.model, false, setting.control),
            ShardSteps(setting, !onto_meta, KeepObjectsSteps(setting)),
            setting.Source(setting.saved.state));
  Append(plan.reference(), KeepObjectsSteps(setting));
  Append(plan.reference(), HistorySteps(setting, false));
  Append(plan.reference(), {PoisonStep(false), {Op::kLoad, {{"route", ReferenceRoute(setting)}}}});
  // What a freeze changes belongs in the first report. A user's model may not survive a pass over
  // poison, and in the hunt's the pass must gather it.
  const Steps history = HistorySteps(setting, true);
  const Steps observe = {ObserveStep(kShardedReport, false)};
  const Steps poison = {PoisonStep(true)};
  using Order = std::array<const Steps*, 3>;
  for (const Steps* steps : kHistory.In(test_case) == "freeze" ? Order{&history, &observe, &poison}
                            : setting.subject.generated        ? Order{&observe, &poison, &history}
                                                               : Order{&observe, &history, &poison})
    Append(plan.ranks(), *steps);
  plan.ranks().push_back(LoadStep(test_case));
  plan.AddToBoth({ObserveStep(kLoadedReport, true)});
  return plan;
}

bool HistoryRunsForward(const Case& test_case) {
  return kHistory.IsOn(test_case) && kHistory.In(test_case) != "freeze";
}

Names RecipesUsed(const Case& test_case) {
  Names recipes;
  for (const Stack& stack : test_case.stacks) {
    for (const std::string& recipe : stack.recipes) {
      if (!Contains(recipes, recipe)) recipes.push_back(recipe);
    }
  }
  return recipes;
}

bool UsesFsdp1(const Case& test_case) {
  const Names recipes = RecipesUsed(test_case);
  return std::any_of(recipes.begin(), recipes.end(), IsFsdp1);
}

}  // namespace shardcheck
