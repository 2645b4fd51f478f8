// save: a sharded model saves what the same model saves on one device.
//
// Values are written straight into the shards, so a faulty load can neither cause a finding here
// nor cancel one.

#include "properties/property.h"

namespace shardcheck {
namespace {

constexpr const char* kSaved = "saved";

Plan PlanSave(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Plan plan{BuildSteps(test_case.model, false, setting.control), ShardSteps(setting, true),
            GenerateState(setting.model.live, test_case.data_seed)};
  for (Steps* steps : {&plan.reference, &plan.sharded}) {
    steps->insert(steps->end(), {{"fill"}, ObserveStep(kShardedReport, true)});
  }
  plan.reference.push_back({"save", {{"route", "plain"}, {"values", true}}});
  plan.sharded.push_back(SaveStep(test_case, true));
  return plan;
}

// Whether the ranks held the source when they began to save.
Verdict JudgeFilled(const Setting& setting, const Observed& observed) {
  const Report& filled = observed.reference.reports.at(kShardedReport);
  Verdict verdict = JudgeTensors({.report = filled,
                                  .tolerances = ChooseTolerances(filled, observed.source, {}),
                                  .step = "shard",
                                  .what = "model",
                                  .built = &setting.model.live,
                                  .meta = true},
                                 Sightings(observed.sharded, kShardedReport, kShardedReport));
  if (verdict.found() && verdict.finding.kind == Kind::kValues) {
    return Verdict::Of(Verdict::Outcome::kInconclusive,
                       "known values could not be put into the shards: " + verdict.finding.message);
  }
  return verdict;
}

Verdict JudgeSave(const Setting& setting, const Observed& observed) {
  Verdict filled = JudgeFilled(setting, observed);
  if (filled.found()) return filled;
  const Report& expected = observed.reference.reports.at(kSaved);
  const std::vector<Sighting> saved = Sightings(observed.sharded, kSaved);
  if (!filled.agrees()) {
    // Without known values in the shards, only the keys can be wrong for certain.
    std::optional<Finding> finding = CompareKeys(expected, saved, "saved state");
    if (finding) finding->step = "save";
    return finding ? Verdict::Of(*finding) : filled;
  }
  return JudgeTensors({.report = expected,
                       .tolerances = observed.tolerances,
                       .step = "save",
                       .what = "saved state",
                       .whole = SavesWhole(setting.test_case.route)},
                      saved);
}

}  // namespace

Property SaveProperty() {
  return {.name = "save",
          .loads = false,
          .resizes = false,
          .wraps_by_default = false,
          .result = kSaved,
          .plan = PlanSave,
          .judge = JudgeSave};
}

}  // namespace shardcheck
