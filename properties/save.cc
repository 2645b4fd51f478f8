// save: a sharded model saves what the same model saves on one device.
//
// Values are written straight into the shards, so a faulty load can neither cause a finding here
// nor cancel one.

#include "properties/plan/checks.h"
#include "properties/plan/steps.h"

namespace shardcheck {
namespace {

// The keys of one device's state that the case's flags keep, each with the name that it gets.
Json KeptKeys(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const Inventory& model = setting.model;
  Names frozen = model.FrozenKeys();
  if (Chosen(test_case, "history") == "freeze") {
    const uint64_t identity = model.live.Find(model.TrainedKeys().at(0))->identity;
    for (const Holding* parameter : model.Parameters()) {
      if (parameter->identity == identity) frozen.push_back(parameter->key);
    }
  }
  const std::string module = IsOn(test_case, "submodules") ? model.shardable.at(0) : "";
  const size_t cut = Chosen(test_case, "submodules") == "unprefixed" ? module.size() + 1 : 0;
  Json kept = Json::object();
  for (const Holding& entry : model.state.holdings()) {
    const bool ignored = IsOn(test_case, "ignore_frozen_params") && Contains(frozen, entry.key);
    if (!ignored && IsWithin(entry.key, module)) kept[entry.key] = entry.key.substr(cut);
  }
  return kept;
}

Json SaveFlags(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Json flags = Json::object();
  for (const char* flag : {"cpu_offload", "ignore_frozen_params"}) {
    if (IsOn(test_case, flag)) flags[flag] = true;
  }
  if (IsOn(test_case, "submodules")) {
    flags["submodule"] = setting.model.shardable.at(0);
    flags["keep_submodule_prefixes"] = Chosen(test_case, "submodules") == "prefixed";
  }
  return flags;
}

Check SavedCheck(const Setting& setting) {
  return {.report = kSavedReport,
          .expected = kSavedReport,
          .step = "save",
          .what = "saved state",
          .whole = SavesWhole(setting.test_case.route),
          .objects = setting.subject.generated};
}

Plan PlanSave(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Plan plan{FilledReferenceSteps(setting, kShardedReport),
            FilledSteps(setting, kShardedReport),
            setting.Source(setting.model.live),
            {FilledCheck(kShardedReport), SavedCheck(setting)}};
  Append(plan.sharded, HistorySteps(setting, true));
  plan.reference.push_back(SaveStep("plain", true));
  plan.sharded.push_back(SaveStep(test_case.route, true));
  if (const Json flags = SaveFlags(setting); !flags.empty()) {
    plan.reference.back().arguments["keys"] = KeptKeys(setting);
    plan.sharded.back().arguments["flags"] = flags;
  }
  // Summing first is right, and so is refusing. Saving one term is not.
  if (test_case.shard == "dtensor_partial") plan.may_refuse = "save";
  return plan;
}

Verdict JudgeSave(const Setting& setting, const Observed& observed) {
  const auto judge = [&](const Check& check, const Tolerances& tolerances) {
    return JudgeCheck(check, {setting, observed.reference, observed.sharded, tolerances, {}, {}});
  };
  const Report& source = observed.reference.reports.at(kShardedReport);
  Verdict filled =
      judge(FilledCheck(kShardedReport), ChooseTolerances(source, observed.source, {}));
  if (filled.agrees()) return judge(SavedCheck(setting), observed.tolerances);
  if (filled.found()) return filled;
  // Without known values in the shards, only the keys can be wrong for certain.
  std::optional<Finding> finding =
      CompareKeys(observed.reference.reports.at(kSavedReport),
                  Sightings(observed.sharded, kSavedReport), "saved state");
  if (finding) finding->step = "save";
  return finding ? Verdict::Of(*finding) : filled;
}

PropertyOptions SaveOptions(const Subject& subject, const std::vector<int>& /*worlds*/) {
  const auto takes_flags = [](const Case& test_case) { return test_case.route != "state_dict"; };
  return HuntOptions(
      subject,
      {MakeOption("history"),
       MakeOption("cpu_offload", [](const Case& c) { return c.route == "sharded"; }),
       MakeOption("ignore_frozen_params", takes_flags), MakeOption("submodules", takes_flags)});
}

std::optional<std::string> SaveRule(const Setting& setting) {
  if (IsOn(setting.test_case, "submodules") && setting.model.shardable.empty()) {
    return "the model has no submodule with tensors of its own";
  }
  return std::nullopt;
}

}  // namespace

Property SaveProperty() {
  return {.name = "save",
          .loads = false,
          .basic = true,
          .counts_memory = true,
          .result = kSavedReport,
          .needs = "a save, if it is written in C++",
          .plan = PlanSave,
          .judge = JudgeSave,
          .options = SaveOptions,
          .rule = SaveRule};
}

}  // namespace shardcheck
