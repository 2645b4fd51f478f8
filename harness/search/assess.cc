#include "harness/search/assess.h"

#include <algorithm>

#include "harness/judge/endings.h"
#include "harness/judge/narrowed.h"
#include "properties/plan/checks.h"

namespace shardcheck {

Assessment::Assessment(const Setting& setting, const fs::path& folder, Attempt& attempt)
    : setting_(setting), folder_(folder), attempt_(attempt) {}

void Assessment::Conclude(Verdict verdict) {
  verdict.notes.merge(attempt_.verdict.notes);
  verdict.tolerance_used = std::max(verdict.tolerance_used, attempt_.verdict.tolerance_used);
  attempt_.verdict = std::move(verdict);
}

void Assessment::AllowNarrowed() {
  Tolerances loosened;
  for (const char* name : {kFilledReport, kShardedReport}) {
    attempt_.verdict.notes.merge(
        AllowNarrowedBuffers(name, setting_.model.live, attempt_.sharded, loosened));
  }
  for (const auto& [key, rounding] : loosened) {
    narrowed_.insert(key);
    const auto loosen = [&key = key, &rounding = rounding](Tolerances& tolerances) {
      Tolerance& allowed = tolerances[key];
      allowed = {std::max(allowed.rtol, rounding.rtol), std::max(allowed.atol, rounding.atol)};
    };
    loosen(attempt_.tolerances);
    std::for_each(attempt_.check_tolerances.begin(), attempt_.check_tolerances.end(), loosen);
  }
}

bool Assessment::MakeChecks(const Steps& steps) {
  const std::vector<Check>& checks = attempt_.plan.checks;
  const std::vector<RankRecord>& ranks = attempt_.sharded.ranks;
  for (size_t i = 0; i < checks.size(); ++i) {
    const std::optional<int> position = StepThatReports(steps, checks[i].report);
    const auto got_past = [&](const RankRecord& record) {
      return record.ending == Ending::kFinished || record.steps_begun > position.value_or(0) + 1;
    };
    const bool needs_ranks = checks[i].form != Check::Form::kTwoRuns;
    if (needs_ranks && (!position || !std::all_of(ranks.begin(), ranks.end(), got_past))) continue;
    Conclude(JudgeCheck(checks[i], {setting_, attempt_.reference.ranks.front(), attempt_.sharded,
                                    attempt_.check_tolerances[i], narrowed_, folder_}));
    if (!attempt_.verdict.agrees()) {
      attempt_.failed_check = i;
      return false;
    }
  }
  return true;
}

bool Assessment::JudgeWorld(const Steps& steps) {
  const Property& property = FindProperty(setting_.test_case.property);
  const Plan& plan = attempt_.plan;
  const Evidence& world = attempt_.sharded;
  AllowNarrowed();
  if (property.judge == nullptr && !MakeChecks(steps)) return false;
  if (world.end != Evidence::End::kFinished) {
    Conclude(plan.may_refuse.empty() ? JudgeEnding(world) : JudgeUnanimity(world, plan.may_refuse));
    const Finding& finding = attempt_.verdict.finding;
    if (!setting_.values && finding.kind == Kind::kRaised &&
        finding.message.find("meta") < finding.message.find('\n')) {
      Conclude(Verdict::Of(Verdict::Outcome::kInconclusive,
                           "this needs values, which fake ranks do not have: " + finding.message));
    }
    return false;
  }
  if (!plan.note_if_accepted.empty()) attempt_.verdict.notes.insert(plan.note_if_accepted);
  if (property.judge != nullptr) {
    Conclude(property.judge(
        setting_, {attempt_.reference.ranks.front(), world, plan.source, attempt_.tolerances}));
  }
  if (attempt_.verdict.agrees()) Conclude(JudgeMemory(world, setting_.model.live));
  return attempt_.verdict.agrees();
}

}  // namespace shardcheck
