// load: after a checkpoint is loaded, every rank holds its part of what one device holds.

#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "properties/plan/steps.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

// set_model_state_dict fills a meta model by assigning. Like load_state_dict(assign=True) on one
// device, that unties weights and keeps the checkpoint's dtype, so such models get storage first.
bool LoadsOntoMeta(const Setting& setting) {
  const Case& test_case = setting.test_case;
  if (test_case.route == kOwn) return true;
  return (test_case.route == "full" || test_case.route == "broadcast") && test_case.shard != kOwn &&
         !setting.model.has_ties && test_case.model == test_case.saved;
}

Plan PlanLoad(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const bool has_past = IsOn(test_case, "history");
  const bool onto_meta = LoadsOntoMeta(setting) && !has_past;
  Plan plan{BuildSteps(test_case.model, false, setting.control),
            ShardSteps(setting, !onto_meta, KeepObjectsSteps(setting)),
            setting.Source(setting.saved.state),
            {LoadedCheck()}};
  Append(plan.reference, KeepObjectsSteps(setting));
  Append(plan.reference, HistorySteps(setting, false));
  Append(plan.reference, {PoisonStep(false), {"load", {{"route", ReferenceRoute(setting)}}}});
  // A pass must gather the poison, but what a freeze changes belongs in the first report.
  const bool freezes = Chosen(test_case, "history") == "freeze";
  if (freezes) Append(plan.sharded, HistorySteps(setting, true));
  Append(plan.sharded, {ObserveStep(kShardedReport, false), PoisonStep(true)});
  if (!freezes) Append(plan.sharded, HistorySteps(setting, true));
  plan.sharded.push_back(LoadStep(test_case));
  plan.AddToBoth({ObserveStep(kLoadedReport, true)});
  return plan;
}

PropertyOptions LoadOptions(const Subject& subject, const std::vector<int>& /*worlds*/) {
  const auto takes_flags = [](const Case& test_case) { return test_case.route != "state_dict"; };
  return HuntOptions(subject, {MakeOption("history"), MakeOption("values"),
                               MakeOption("cpu_offload", takes_flags)});
}

bool IsUntouched(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!IsReferencePoison(tensor, i)) return false;
  }
  return tensor.size() > 0;
}

// The single device is the oracle, so it is held to the checkpoint first: a load that does nothing
// there would otherwise agree with one that does nothing on the ranks.
Verdict JudgeReference(const Setting& setting, const Observed& observed) {
  const Report& loaded = observed.reference.reports.at(kLoadedReport);
  const bool same_build = setting.test_case.model == setting.test_case.saved;
  Verdict verdict;
  Names skipped;
  bool skips_parameter = false;
  for (const NamedTensor& entry : observed.source) {
    const Holding* holding = loaded.Find(entry.key);
    if (holding == nullptr || !holding->local) continue;
    if (IsUntouched(*holding->local)) {
      skipped.push_back(entry.key);
      skips_parameter |= holding->role == Role::kParameter;
      verdict.notes.insert(
          fmt::format("one device leaves '{}' as it was, so ranks must too", entry.key));
    } else if (same_build && *holding->local != entry.tensor) {
      verdict.notes.insert(fmt::format(
          "one device changes '{}' as it loads; ranks are compared with the result, which only a "
          "golden can vouch for",
          entry.key));
    }
  }
  const bool does_nothing = !skipped.empty() && skipped.size() == observed.source.size();
  if (same_build && (does_nothing || (skips_parameter && !setting.subject.own_reference))) {
    return Verdict::Of(
        Verdict::Outcome::kBroken,
        fmt::format("on one device, the load leaves {} unloaded", QuotedFew(skipped)));
  }
  return verdict;
}

Verdict JudgeLoad(const Setting& setting, const Observed& observed) {
  Verdict reference = JudgeReference(setting, observed);
  if (!reference.agrees()) return reference;
  Verdict verdict = JudgeTensors({.report = observed.reference.reports.at(kLoadedReport),
                                  .tolerances = observed.tolerances,
                                  .step = "load",
                                  .what = "model",
                                  .built = &setting.model.live,
                                  .meta = setting.test_case.meta,
                                  .poisoned = true,
                                  .values = setting.values},
                                 Sightings(observed.sharded, kLoadedReport, kShardedReport));
  verdict.notes.merge(reference.notes);
  return verdict;
}

}  // namespace

Property LoadProperty() {
  return {.name = "load",
          .draws_lenient = true,
          .basic = true,
          .counts_memory = true,
          .result = kLoadedReport,
          .plan = PlanLoad,
          .judge = JudgeLoad,
          .options = LoadOptions};
}

}  // namespace shardcheck
