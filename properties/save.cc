// save: a sharded model saves what the same model saves on one device.
//
// Values are written straight into the shards, so a faulty load can neither cause a finding here
// nor cancel one.

#include "properties/plan/checks.h"
#include "properties/plan/steps.h"

namespace shardcheck {
namespace {

const Option kIgnoreFrozen = {"ignore_frozen_params"};
const Option kSubmodules = {"submodules", {"all", "prefixed", "unprefixed"}};

// The keys of one device's state that the case's flags keep, each with the name that it gets.
Json KeptKeys(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const Inventory& model = setting.model;
  Names frozen = model.FrozenKeys();
  if (kHistory.In(test_case) == "freeze") {
    const uint64_t identity = model.live.Find(model.TrainedKeys().at(0))->identity;
    for (const Holding* parameter : model.Parameters()) {
      if (parameter->identity == identity) frozen.push_back(parameter->key);
    }
  }
  const std::string module = kSubmodules.IsOn(test_case) ? model.shardable.at(0) : "";
  const size_t cut = kSubmodules.In(test_case) == "unprefixed" ? module.size() + 1 : 0;
  Json kept = Json::object();
  for (const Holding& entry : model.state.holdings()) {
    const bool ignored = kIgnoreFrozen.IsOn(test_case) && Contains(frozen, entry.key);
    if (!ignored && IsWithin(entry.key, module)) kept[entry.key] = entry.key.substr(cut);
  }
  return kept;
}

Json SaveFlags(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Json flags = Json::object();
  for (const Option* flag : {&kCpuOffload, &kIgnoreFrozen}) {
    if (flag->IsOn(test_case)) flags[flag->name] = true;
  }
  if (kSubmodules.IsOn(test_case)) {
    flags["submodule"] = setting.model.shardable.at(0);
    flags["keep_submodule_prefixes"] = kSubmodules.In(test_case) == "prefixed";
  }
  return flags;
}

Plan PlanSave(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Plan plan(setting, FilledReferenceSteps(setting, kShardedReport),
            FilledSteps(setting, kShardedReport), setting.Source(setting.model.live));
  Check saved = SavedCheck(test_case.route);
  saved.objects = setting.subject.generated;
  // Without known values in the shards, the keys can still be wrong for certain.
  Check keys = saved;
  keys.form = Check::Form::kKeys;
  plan.checks = {FilledCheck(kShardedReport), saved, keys};
  plan.ending_first = true;
  Append(plan.ranks(), HistorySteps(setting, true));
  plan.reference().push_back(SaveStep("plain", true));
  plan.ranks().push_back(SaveStep(test_case.route, true));
  if (const Json flags = SaveFlags(setting); !flags.empty()) {
    plan.reference().back().arguments["keys"] = KeptKeys(setting);
    plan.ranks().back().arguments["flags"] = flags;
  }
  // Summing first is right, and so is refusing. Saving one term is not.
  if (test_case.shard == "dtensor_partial") plan.may_refuse = "save";
  return plan;
}

PropertyOptions SaveOptions(const Subject& subject, const std::vector<int>& /*worlds*/) {
  const auto takes_flags = [](const Case& test_case) { return test_case.route != "state_dict"; };
  return RareOptions({kHistory, kCpuOffload.OnRoutes({"sharded"}), kIgnoreFrozen.When(takes_flags),
                      kSubmodules.When(takes_flags)}) +
         PropertyOptions{MagnitudesFor(subject)};
}

std::optional<Case> AsPlainSave(const Case& test_case, const std::string& step) {
  if (step != "save" && step != "shard") return std::nullopt;
  Case plain = SavingCase(test_case);
  plain.strict = true;
  if (plain.route == "broadcast") plain.route = "rank0";
  return plain;
}

std::optional<std::string> SaveRule(const Setting& setting) {
  if (kSubmodules.IsOn(setting.test_case) && setting.model.shardable.empty()) {
    return "the model has no submodule with tensors of its own";
  }
  return std::nullopt;
}

}  // namespace

Property SaveProperty() {
  return {.name = "save",
          .needs = "a save, if it is written in C++",
          .result = kSavedReport,
          .loads = false,
          .basic = true,
          .with_real_weights = true,
          .counts_memory = true,
          .moves_model = true,
          .plan = PlanSave,
          .options = SaveOptions,
          .rule = SaveRule,
          .saves_own = [](const Subject& subject) { return subject.Saves(kOwn); },
          .only_saves = [](const Case&) { return true; },
          .adopt = AsPlainSave};
}

}  // namespace shardcheck
