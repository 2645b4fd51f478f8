#include "properties/plan/checks.h"

#include <algorithm>
#include <cmath>

#include "harness/judge/unchanged.h"
#include "properties/plan/saved_files.h"

namespace shardcheck {
namespace {

double LargestMagnitude(const Tensor& tensor) {
  double largest = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (const double value = std::abs(tensor.At(i)); std::isfinite(value))
      largest = std::max(largest, value);
  }
  return largest;
}

// A sum that is split over ranks, or an update whose terms cancel, errs by a share of the largest
// term and not of the result.
Tolerance AfterArithmetic(const Tensor& expected, DType computed_in, double roundings) {
  Tolerance tolerance = ComputedTolerance(computed_in);
  tolerance.atol =
      std::max(tolerance.atol, roundings * tolerance.rtol * LargestMagnitude(expected));
  return tolerance;
}

// An output has passed through every weight, and is no more precise than the coarsest.
DType Coarsest(DType dtype, const State& weights) {
  for (const NamedTensor& entry : weights) {
    if (ComputedTolerance(entry.tensor.dtype()).rtol > ComputedTolerance(dtype).rtol)
      dtype = entry.tensor.dtype();
  }
  return dtype;
}

bool HasFiniteValue(const Holding& holding) {
  for (int64_t i = 0; holding.local && i < holding.local->size(); ++i) {
    if (std::isfinite(std::abs(holding.local->At(i)))) return true;
  }
  return holding.role == Role::kObject;
}

Verdict JudgeUnchanged(const Check& check, const Grounds& grounds) {
  std::optional<Finding> finding = CompareWithEarlier(
      Sightings(grounds.ranks, check.report, check.expected), check.what, grounds.narrowed);
  if (!finding) return {};
  finding->step = check.step;
  return Verdict::Of(*finding);
}

Verdict JudgeAgainstOneDevice(const Check& check, const Grounds& grounds) {
  const Report* expected = grounds.reference.Find(check.expected);
  std::vector<Sighting> sightings = Sightings(grounds.ranks, check.report, check.before);
  if (check.form == Check::Form::kTwoRuns)
    sightings = {{kOneDevice, grounds.reference.Find(check.report)}};
  // A subject's own load need not say which keys did not fit.
  if (expected == nullptr || sightings.empty()) return {};
  const std::vector<Holding>& wanted = expected->holdings();
  if (check.precision == Check::Precision::kOutput &&
      std::none_of(wanted.begin(), wanted.end(), HasFiniteValue)) {
    return Verdict::Of(Verdict::Outcome::kInconclusive,
                       "no output of one device has a finite value");
  }
  const Setting& setting = grounds.setting;
  Verdict verdict = JudgeTensors({.report = *expected,
                                  .tolerances = grounds.tolerances,
                                  .step = check.step,
                                  .what = check.what,
                                  .built = check.live ? &setting.model.live : nullptr,
                                  .meta = check.premise || setting.test_case.meta,
                                  .whole = check.whole,
                                  .poisoned = check.poisoned,
                                  .objects = check.objects,
                                  .values = setting.values},
                                 sightings);
  if (wanted.empty() && !verdict.found()) return {};
  if (check.premise) verdict.notes.clear();
  if (check.premise && verdict.found() && verdict.finding.kind == Kind::kValues) {
    return Verdict::Of(Verdict::Outcome::kInconclusive,
                       "known values could not be put into the shards: " + verdict.finding.message);
  }
  if (check.form == Check::Form::kTwoRuns) verdict.finding.ranks.clear();
  return verdict;
}

}  // namespace

Tolerances CheckTolerances(const Check& check, const Report& expected, const State& source,
                           const std::vector<ToleranceRule>& rules) {
  if (check.precision == Check::Precision::kMoved) return ChooseTolerances(expected, source, rules);
  Tolerances tolerances;
  for (const Holding& holding : expected.holdings()) {
    if (!holding.local) continue;
    Tolerance allowed;
    if (check.precision != Check::Precision::kExact &&
        Info(holding.dtype).family >= Family::kFloat) {
      allowed = check.precision == Check::Precision::kOutput
                    ? AfterArithmetic(*holding.local, Coarsest(holding.dtype, source), 4)
                    : AfterArithmetic(*holding.local, holding.dtype, 1);
    }
    tolerances[holding.key] = MatchTolerance(rules, holding.key, holding.dtype).value_or(allowed);
  }
  return tolerances;
}

Verdict JudgeCheck(const Check& check, const Grounds& grounds) {
  Verdict verdict;
  if (check.form == Check::Form::kUnchanged) {
    verdict = JudgeUnchanged(check, grounds);
  } else if (check.form == Check::Form::kFiles) {
    verdict = JudgeSavedFiles(check, grounds);
  } else {
    verdict = JudgeAgainstOneDevice(check, grounds);
  }
  if (check.precision == Check::Precision::kUpdated ||
      check.precision == Check::Precision::kOutput) {
    // That warning is about a user's tolerance for generated values.
    std::erase_if(verdict.notes,
                  [](const std::string& note) { return note.starts_with("the tolerance"); });
  }
  verdict.finding.kind = check.kind.value_or(verdict.finding.kind);
  if (check.what != "model" && check.what != "saved state") verdict.finding.site = check.what;
  if (verdict.found() && !verdict.finding.site.empty() && check.form != Check::Form::kUnchanged &&
      verdict.finding.kind != Kind::kKeys) {
    verdict.finding.lines.insert(verdict.finding.lines.begin(), {"in", check.what});
    verdict.finding.message = check.what + ": " + verdict.finding.message;
  }
  return verdict;
}

std::optional<int> StepThatReports(const Steps& steps, const std::string& name) {
  for (int i = 0; i < std::ssize(steps); ++i) {
    const Json& arguments = steps[i].arguments;
    if (arguments.value("name", "") == name || arguments.value("watch", "") == name) return i;
  }
  return std::nullopt;
}

}  // namespace shardcheck
