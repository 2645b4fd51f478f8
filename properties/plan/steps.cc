#include "properties/plan/steps.h"

#include <algorithm>

#include "harness/core/tensor/values.h"

namespace shardcheck {

Steps BuildSteps(const Build& build, bool meta, bool control) {
  Steps steps = {{"build",
                  {{"params", build.params},
                   {"dtype", build.dtype.empty() ? Json() : Json(build.dtype)},
                   {"meta", meta}}}};
  if (control) steps.push_back({"simplify"});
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
  Step shard = {"shard", {{"stacks", own ? Json() : EncodeStacks(test_case.stacks)}}};
  if (own && setting.control) shard.arguments["control"] = true;
  if (IsOn(test_case, "checkpointing")) shard.arguments["checkpoint_last"] = true;
  steps.push_back(shard);
  if (materialize && meta) steps.push_back({"materialize"});
  return steps;
}

Steps FilledSteps(const Setting& setting, const std::string& name, Steps between) {
  // A subclass's shards cannot be written one by one.
  const bool early = setting.model.HasSubclass();
  if (early) between.push_back({"fill"});
  Steps steps = ShardSteps(setting, true, between);
  if (!early) steps.push_back({"fill"});
  steps.push_back(ObserveStep(name, true));
  return steps;
}

Steps FilledReferenceSteps(const Setting& setting, const std::string& name) {
  Steps steps = BuildSteps(setting.test_case.model, false, setting.control);
  Append(steps, {{"fill"}, ObserveStep(name, true)});
  return steps;
}

Check FilledCheck(const std::string& name) {
  return {.report = name,
          .expected = name,
          .step = "shard",
          .what = "model",
          .before = name,
          .live = true,
          .premise = true};
}

Steps KeepObjectsSteps(const Setting& setting) {
  const Names keys = setting.model.ObjectKeys();
  return keys.empty() ? Steps() : Steps{{"keep_objects", {{"keys", keys}}}};
}

Steps HistorySteps(const Setting& setting, bool on_ranks) {
  const std::string& history = Chosen(setting.test_case, "history");
  if (history == "freeze") {
    return {
        {"prepare:history", {{"history", history}, {"key", setting.model.TrainedKeys().at(0)}}}};
  }
  return history == "none" || !on_ranks ? Steps()
                                        : Steps{{"prepare:history", {{"history", history}}}};
}

Step PoisonStep(bool on_ranks) {
  return {"poison",
          {{"base", on_ranks ? kRankPoison : kReferencePoison},
           {"period", on_ranks ? kPoisonPeriod : 1}}};
}

std::string ReferenceRoute(const Setting& setting) {
  return setting.subject.own_reference && !setting.control ? "reference" : "plain";
}

Step LoadStep(const Case& test_case) {
  Step load = {"load", {{"route", test_case.route}, {"strict", test_case.strict}}};
  if (IsOn(test_case, "cpu_offload")) load.arguments["flags"] = {{"cpu_offload", true}};
  if (IsOn(test_case, "values")) load.arguments["strided"] = true;
  return load;
}

Check LoadedCheck() {
  return {.report = kLoadedReport,
          .expected = kLoadedReport,
          .step = "load",
          .what = "model",
          .before = kShardedReport,
          .live = true,
          .poisoned = true};
}

bool SavesWhole(const std::string& route) { return route != "state_dict" && route != "sharded"; }

std::string PairedSaveRoute(const Setting& setting) {
  const std::string& load = setting.test_case.route;
  const Names& saves = setting.subject.saves;
  std::string paired = load == "broadcast" ? "rank0" : load == kOwn ? "full" : load;
  return Contains(saves, paired) || setting.control ? paired : saves.front();
}

Step SaveStep(const std::string& route, bool values, const std::string& name) {
  const bool every_rank = Contains({"plain", "state_dict", "sharded", "full"}, route);
  return {"save",
          {{"route", route}, {"values", values}, {"every_rank", every_rank}, {"name", name}}};
}

Step ObserveStep(const std::string& name, bool values) {
  return {"observe", {{"name", name}, {"values", values}}};
}

Step ReportStep(const std::string& step, const std::string& name) {
  return {step, {{"name", name}}};
}

PropertyOptions HuntOptions(const Subject& subject, PropertyOptions more) {
  if (!subject.generated) return {};
  Option order = MakeOption("checkpointing", [](const Case& test_case) {
    return std::any_of(test_case.stacks.begin(), test_case.stacks.end(), [](const Stack& stack) {
      return !stack.path.empty() && stack.recipes.front() == "checkpoint";
    });
  });
  order.even = true;
  more.push_back(order);
  return more;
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
