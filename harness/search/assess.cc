#include "harness/search/assess.h"

#include <algorithm>
#include <cctype>
#include <limits>

#include "harness/judge/endings.h"
#include "harness/judge/narrowed.h"
#include "harness/judge/wording.h"
#include "properties/plan/checks.h"

namespace shardcheck {
namespace {

// Whether the first line of torch's error names the meta device. "metadata" does not.
bool RaisedOnMeta(const Finding& finding) {
  if (finding.code != Code::kRaised) return false;
  const std::string& text = std::get<Whereabouts>(finding.details.front()).error_text;
  std::string words = " " + text.substr(0, text.find('\n')) + " ";
  std::replace_if(
      words.begin(), words.end(), [](unsigned char c) { return std::isalpha(c) == 0; }, ' ');
  return words.find(" meta ") != std::string::npos;
}

}  // namespace

Assessment::Assessment(const Setting& setting, const std::vector<ToleranceRule>& rules,
                       const fs::path& folder, Attempt& attempt)
    : setting_(setting), rules_(rules), folder_(folder), attempt_(attempt) {}

void Assessment::Conclude(Verdict verdict) {
  verdict.notes.merge(attempt_.verdict.notes);
  verdict.has_foreign_keys |= attempt_.verdict.has_foreign_keys;
  verdict.tolerance_used = std::max(verdict.tolerance_used, attempt_.verdict.tolerance_used);
  attempt_.verdict = std::move(verdict);
}

bool Assessment::IsDue(const Check& check) const {
  const std::pair<size_t, size_t> place = attempt_.plan.Locate(check.actual);
  // One device is held to itself only after ranks have run, so that the case counts as compared.
  if (std::max<size_t>(place.first, 1) + 1 != attempt_.stages.size()) return false;
  const std::vector<RankRecord>& ranks = attempt_.stages[place.first].ranks;
  return std::all_of(ranks.begin(), ranks.end(), [&](const RankRecord& record) {
    return record.ending == Ending::kFinished ||
           std::cmp_greater(record.steps_begun, place.second + 1);
  });
}

Tolerances Assessment::TolerancesOf(const Check& check, const Evidence& expected) const {
  const Report* report = expected.ranks.front().Find(check.expected.report);
  if (report == nullptr || !check.HasTolerances()) return {};
  Tolerances tolerances = CheckTolerances(check, *report, attempt_.plan.source, rules_);
  for (const auto& [key, rounding] : narrowed_) {
    Tolerance& allowed = tolerances[key];
    allowed = {std::max(allowed.rtol, rounding.rtol), std::max(allowed.atol, rounding.atol)};
  }
  return tolerances;
}

bool Assessment::OnlyMovesValues() const {
  for (const Check& check : attempt_.plan.checks) {
    if (check.expected.stage != kReferenceStage) continue;
    for (const auto& [key, tolerance] : TolerancesOf(check, attempt_.reference())) {
      const Holding* live = setting_.model.live.Find(key);
      if (!tolerance.exact() && (live == nullptr || live->role != Role::kTransient)) return false;
    }
  }
  return true;
}

bool Assessment::MakeChecks() {
  const Plan& plan = attempt_.plan;
  std::set<std::string> narrowed;
  for (const auto& entry : narrowed_) narrowed.insert(entry.first);
  for (size_t i = 0; i < plan.checks.size() && !attempt_.verdict.found(); ++i) {
    const Check& check = plan.checks[i];
    // Where a premise could not be met, keys can still be wrong for certain.
    const bool unproved = !attempt_.verdict.agrees();
    if (unproved &&
        !(plan.checks[*attempt_.failed_check].premise && check.form == Check::Form::kKeys))
      continue;
    if (!IsDue(check)) continue;
    const Evidence& expected = attempt_.stages[plan.Locate(check.expected).first];
    const Evidence& actual = attempt_.stages[plan.Locate(check.actual).first];
    Tolerances tolerances = TolerancesOf(check, expected);
    for (auto& [key, tolerance] : tolerances) {
      if (attempt_.left_unjudged && !tolerance.exact())
        tolerance.atol = std::numeric_limits<double>::max();
    }
    Verdict verdict =
        JudgeCheck(check, {setting_, plan.source, expected, actual, tolerances, narrowed, folder_});
    if (unproved && !verdict.found()) continue;
    Conclude(std::move(verdict));
    if (attempt_.verdict.agrees()) continue;
    attempt_.failed_check = i;
    attempt_.tolerances = std::move(tolerances);
  }
  return attempt_.verdict.agrees();
}

bool Assessment::JudgeStage() {
  const Plan& plan = attempt_.plan;
  Evidence& world = attempt_.stages.back();
  for (const char* name : {kFilledReport, kShardedReport})
    attempt_.verdict.notes.merge(AllowNarrowedBuffers(name, setting_.model.live, world, narrowed_));
  AllowWiderBuffers(setting_.model.live, world);
  const bool finished = world.end == Evidence::End::kFinished;
  if ((finished || !plan.ending_first) && !MakeChecks()) return false;
  if (!finished) {
    Conclude(plan.may_refuse.empty() ? JudgeEnding(world) : JudgeUnanimity(world, plan.may_refuse));
    if (const Finding& finding = attempt_.verdict.finding;
        !setting_.values && RaisedOnMeta(finding)) {
      Conclude(Verdict::Of(
          Verdict::Outcome::kInconclusive,
          "this needs values, which fake ranks do not have: " + Explain(finding).message));
    }
    return false;
  }
  if (!plan.note_if_accepted.empty()) attempt_.verdict.notes.insert(plan.note_if_accepted);
  Conclude(JudgeMemory(world, setting_.model.live));
  return attempt_.verdict.agrees();
}

}  // namespace shardcheck
