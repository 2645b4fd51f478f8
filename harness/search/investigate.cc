#include "harness/search/investigate.h"

#include "harness/search/vary.h"

namespace shardcheck {
namespace {

// A fault that shows one time in two is missed by this many tries one time in 256.
constexpr int kTriesWhenFlaky = 8;
// Repeats that a failure must survive to count as steady, when each needs a new world.
constexpr int kFreshRepeats = 3;

}  // namespace

Investigation::Investigation(Trial& trial, const Domain& domain, const std::vector<KnownBug>& known,
                             const Progress& progress, Failure& failure)
    : trial_(trial), domain_(domain), known_(known), progress_(progress), failure_(failure) {}

Attempt Investigation::Run(const Case& test_case, bool fresh) {
  return trial_.Run(test_case, {.fresh = fresh, .golden = failure_.golden.get()});
}

bool Investigation::ShowsSameFault(const Case& test_case, const Attempt& attempt) {
  // Shrinking must not slide from a user's bug into a known one that looks the same.
  return attempt.verdict.found() &&
         attempt.verdict.finding.Signature() == failure_.finding().Signature() &&
         !MatchKnownBug(trial_, known_, test_case, attempt);
}

bool Investigation::Confirm() {
  progress_("confirming");
  const bool failed_fresh = failure_.attempt.sharded().fresh;
  bool passed = false;
  for (int i = 0; i < kTriesWhenFlaky; ++i) {
    Attempt attempt = Run(failure_.smallest, true);
    if (attempt.verdict.found() && !MatchKnownBug(trial_, known_, failure_.smallest, attempt)) {
      failure_.attempt = std::move(attempt);
      failure_.flaky |= passed;
      return true;
    }
    passed |= attempt.verdict.agrees();
    if (attempt.verdict.outcome == Verdict::Outcome::kInconclusive) return true;
  }
  failure_.flaky |= failed_fresh;
  return failure_.flaky;
}

void Investigation::ShrinkOnce(const ShrinkBudget& budget, bool fresh) {
  const Case start = failure_.smallest;
  const Names units = trial_.Inventoried(start.model)->shardable;
  failure_.minimal = Shrink(domain_, units, start, budget, [&](const Case& candidate) {
    progress_(fmt::format("shrinking from world={} {}", failure_.smallest.world,
                          DescribeBuilds(failure_.smallest)));
    for (int i = 0; i < (failure_.flaky ? kTriesWhenFlaky : 1); ++i) {
      Attempt attempt = Run(candidate, fresh);
      if (ShowsSameFault(candidate, attempt)) {
        failure_.smallest = candidate;
        failure_.attempt = std::move(attempt);
        return true;
      }
      if (!attempt.verdict.agrees()) break;
    }
    return false;
  });
}

// Warm repeats are cheap, but only a pass in a fresh world proves that a failure comes and goes.
void Investigation::CheckStability() {
  // It has failed three times by now, and each repeat of a real model is dear.
  if (trial_.Inventoried(failure_.smallest.model)->IsLarge()) return;
  const bool survives = failure_.attempt.sharded().survived;
  if (survives) {
    bool steady = true;
    for (int i = 0; steady && i < kTriesWhenFlaky; ++i)
      steady = !Run(failure_.smallest, false).verdict.agrees();
    if (steady) return;
  }
  const int repeats = survives ? kTriesWhenFlaky : kFreshRepeats;
  for (int i = 0; !failure_.flaky && i < repeats; ++i) {
    failure_.flaky = Run(failure_.smallest, true).verdict.agrees();
  }
}

void Investigation::Minimize(const ShrinkBudget& budget) {
  const Failure confirmed = failure_;
  // Candidates run in warm worlds, where a pass costs little. Only the result must hold in a fresh
  // one; if it does not, the shrinking is done again in fresh ones.
  ShrinkOnce(budget, false);
  if (confirmed.flaky) return;
  if (!Confirm()) {
    failure_ = confirmed;
    ShrinkOnce(budget, true);
  }
  if (!failure_.flaky) CheckStability();
  if (failure_.flaky) ShrinkOnce(budget, false);
}

void Investigation::Diagnose() {
  if (failure_.flaky) return;
  progress_("running a control");
  const Case& test_case = failure_.smallest;
  const Attribution found = Attribute(trial_, test_case, failure_.attempt);
  failure_.blame = found.blame;
  failure_.control = found.control;
  if (failure_.kind() == Kind::kValues && test_case.model.dtype != test_case.saved.dtype &&
      failure_.golden == nullptr && trial_.Run(test_case, {.cast_first = true}).verdict.agrees()) {
    failure_.cause = fmt::format(
        "the ranks cast the checkpoint from {} to {} before they compute with it, and one device "
        "casts afterwards; given a checkpoint cast first, one device agrees with them",
        test_case.saved.dtype, test_case.model.dtype);
  }
}

void Investigation::Explain(Seconds duration_max) {
  Diagnose();
  // One pass says nothing about a failure that comes and goes.
  if (failure_.flaky || failure_.finding().step == kSingleDeviceStep) return;
  progress_("finding what makes it pass");
  const Clock::time_point start = Clock::now();
  failure_.passes_with = FindPassingVariants(domain_, failure_.smallest, [&](const Case& variant) {
    return Since(start) < duration_max && Run(variant, false).verdict.agrees();
  });
}

}  // namespace shardcheck
