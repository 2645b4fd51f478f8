#include "properties/plan/checks.h"

#include <algorithm>
#include <cmath>

#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/judge/unchanged.h"
#include "harness/judge/wording.h"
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

bool IsUntouched(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!IsReferencePoison(tensor, i)) return false;
  }
  return tensor.size() > 0;
}

// The single device is the oracle, so it is held to the checkpoint first: a load that does nothing
// there would otherwise agree with one that does nothing on the ranks.
Verdict JudgeAgainstSource(const Report& loaded, const Grounds& grounds) {
  const Setting& setting = grounds.setting;
  const bool same_build = setting.test_case.model == setting.test_case.saved;
  Verdict verdict;
  Names skipped;
  bool skips_parameter = false;
  for (const NamedTensor& entry : grounds.source) {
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
  const bool does_nothing = !skipped.empty() && skipped.size() == grounds.source.size();
  if (same_build && (does_nothing || (skips_parameter && !setting.subject.own_reference))) {
    return Verdict::Of(
        Verdict::Outcome::kBroken,
        fmt::format("on one device, the load leaves {} unloaded", QuotedFew(skipped)));
  }
  return verdict;
}

Verdict JudgeUnchanged(const Check& check, const Grounds& grounds) {
  std::vector<Sighting> sightings = Sightings(grounds.actual, check.actual.report);
  for (Sighting& sighting : sightings)
    sighting.before = grounds.expected.ranks.at(sighting.rank).Find(check.expected.report);
  const std::optional<Finding> finding =
      CompareWithEarlier(sightings, check.what, grounds.narrowed);
  return finding ? Verdict::Of(*finding) : Verdict();
}

Verdict JudgeKeys(const Check& check, const Report& expected, const Grounds& grounds) {
  if (check.needs_entries && expected.holdings().empty())
    return Verdict::Of(Verdict::Outcome::kInconclusive, "the model has no key to compare");
  const std::optional<Finding> finding =
      CompareKeys(expected, Sightings(grounds.actual, check.actual.report), check.what);
  return finding ? Verdict::Of(*finding) : Verdict();
}

Verdict JudgeAgainstOneDevice(const Check& check, const Report& expected, const Grounds& grounds) {
  std::vector<Sighting> sightings = Sightings(grounds.actual, check.actual.report, check.before);
  if (sightings.empty()) {
    return check.precision != Check::Precision::kOutput
               ? Verdict()
               : Verdict::Of(Verdict::Outcome::kInconclusive, "no rank gives outputs");
  }
  const bool on_one_device = check.actual.stage == kReferenceStage;
  if (on_one_device) sightings.front().rank = kOneDevice;
  const std::vector<Holding>& wanted = expected.holdings();
  if (check.precision == Check::Precision::kOutput &&
      std::none_of(wanted.begin(), wanted.end(), HasFiniteValue)) {
    return Verdict::Of(Verdict::Outcome::kInconclusive,
                       "no output of one device has a finite value");
  }
  const Setting& setting = grounds.setting;
  Verdict verdict =
      JudgeTensors({.report = expected,
                    .tolerances = grounds.tolerances,
                    .step = check.step,
                    .what = check.what,
                    .built = check.live ? &setting.model.live : nullptr,
                    .meta = check.premise || setting.test_case.meta,
                    .transients = check.transients,
                    .any_strides = check.any_strides,
                    .whole = check.whole,
                    .poisoned = check.poisoned,
                    .objects = check.objects,
                    .values = setting.values,
                    .computed = setting.wide || check.precision >= Check::Precision::kUpdated},
                   sightings);
  if (wanted.empty() && !check.needs_entries && !verdict.found()) return {};
  if (check.premise) verdict.notes.clear();
  if (check.premise && verdict.found() && verdict.finding.kind() == Kind::kValues) {
    return Verdict::Of(
        Verdict::Outcome::kInconclusive,
        "known values could not be put into the shards: " + Explain(verdict.finding).message);
  }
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
  const Report* expected = grounds.expected.ranks.front().Find(check.expected.report);
  Verdict verdict;
  if (check.form == Check::Form::kUnchanged) {
    verdict = JudgeUnchanged(check, grounds);
  } else if (expected == nullptr) {
    return {};  // A subject's own load need not say which keys did not fit.
  } else if (check.form == Check::Form::kFiles) {
    verdict = JudgeSavedFiles(check, *expected, grounds);
  } else if (check.form == Check::Form::kSource) {
    verdict = JudgeAgainstSource(*expected, grounds);
  } else if (check.form == Check::Form::kKeys) {
    verdict = JudgeKeys(check, *expected, grounds);
  } else {
    verdict = JudgeAgainstOneDevice(check, *expected, grounds);
  }
  const auto complete = [&](Finding& finding) {
    finding.code = check.code.value_or(finding.code);
    finding.what = check.what;
    finding.origin = check.origin;
    if (finding.step.empty()) finding.step = check.step;
    if (!check.of_model && check.form != Check::Form::kKeys) finding.site = check.what;
    if (finding.ranks == std::vector{kOneDevice} || finding.ranks == std::vector{kInFiles})
      finding.ranks.clear();
  };
  complete(verdict.finding);
  std::ranges::for_each(verdict.beside, complete);
  return verdict;
}

}  // namespace shardcheck
