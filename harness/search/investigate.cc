#include "harness/search/investigate.h"

#include "harness/search/vary.h"

namespace shardcheck {
namespace {

// A fault that shows one time in two is missed by this many tries, or taken for a steady one, one
// time in a million. An investigation stakes its result on such a series a dozen times.
constexpr int kTriesWhenFlaky = 20;
// Repeats that a failure must survive to count as steady, when each is dear.
constexpr int kDearRepeats = 3;

// A change to a case, made too in those before it that were alike: a cache may go by their shapes.
Case WithEarlierCases(Case changed, const Case& from) {
  for (Case& earlier : changed.after) {
    const auto follow = [&](auto... fields) {
      if (std::tie(earlier.*fields...) == std::tie(from.*fields...))
        std::tie(earlier.*fields...) = std::tie(changed.*fields...);
    };
    follow(&Case::world);
    follow(&Case::model, &Case::saved, &Case::shard, &Case::stacks);
    follow(&Case::property, &Case::route, &Case::options);
  }
  return changed;
}

}  // namespace

Investigation::Investigation(Trial& trial, const Domain& domain, const Foreknowledge& foreknowledge,
                             const Progress& progress, Failure& failure)
    : trial_(trial),
      domain_(domain),
      foreknowledge_(foreknowledge),
      progress_(progress),
      failure_(failure) {}

Attempt Investigation::Run(const Case& test_case, bool fresh) {
  return trial_.Run(test_case, {.fresh = fresh, .golden = failure_.golden.get()});
}

bool Investigation::ShowsSameFault(const Case& test_case, const Attempt& attempt) {
  // Shrinking must not slide from a user's bug into a known one that looks the same.
  return attempt.verdict.found() &&
         attempt.verdict.finding.Signature() == failure_.finding().Signature() &&
         foreknowledge_.Covering(test_case, attempt.verdict.finding) ==
             foreknowledge_.Covering(failure_.smallest, failure_.finding()) &&
         !MatchKnownBug(trial_, foreknowledge_.known, test_case, attempt);
}

bool Investigation::Confirm() {
  progress_("confirming");
  const bool failed_fresh = failure_.attempt.sharded().fresh;
  bool passed = false;
  for (int i = 0; i < kTriesWhenFlaky; ++i) {
    Attempt attempt = Run(failure_.smallest, true);
    if (attempt.verdict.found() &&
        !MatchKnownBug(trial_, foreknowledge_.known, failure_.smallest, attempt)) {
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

bool Investigation::Adopts(const Case& candidate) {
  Attempt attempt = Run(candidate, false);
  if (!ShowsSameFault(candidate, attempt)) return false;
  failure_.smallest = candidate;
  failure_.attempt = std::move(attempt);
  return true;
}

bool Investigation::Recall(std::vector<Case> history, const ShrinkBudget& budget) {
  progress_("replaying earlier cases");
  const Case alone = failure_.smallest;
  const auto fails_after = [&](const std::vector<Case>& earlier) {
    Case candidate = alone;
    candidate.after = earlier;
    return !earlier.empty() && Adopts(candidate);
  };
  // The simplest history, and one that shrinks together with the case.
  Case twin = alone;
  twin.data_seed = alone.data_seed == 1 ? 2 : 1;
  if (fails_after({twin})) return true;
  if (!fails_after(history)) return false;
  const Clock::time_point start = Clock::now();
  for (auto run = (std::ssize(history) + 1) / 2; run > 0; run = run == 1 ? 0 : (run + 1) / 2) {
    for (int64_t at = 0; at < std::ssize(history) && Since(start) < budget.duration_max;) {
      std::vector<Case> fewer = history;
      fewer.erase(fewer.begin() + at, fewer.begin() + std::min(at + run, std::ssize(fewer)));
      if (fails_after(fewer)) {
        history = std::move(fewer);
      } else {
        at += run;
      }
    }
  }
  return true;
}

void Investigation::ShrinkOnce(const ShrinkBudget& budget, bool fresh) {
  const Case start = failure_.smallest;
  const Names units = trial_.Inventoried(start.model)->shardable;
  failure_.minimal = Shrink(domain_, units, start, budget, [&](Case candidate) {
    candidate.after = failure_.smallest.after;
    candidate = WithEarlierCases(candidate, failure_.smallest);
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
void Investigation::CheckStability(Seconds duration_max) {
  // It has failed three times by now, and each repeat of a real model is dear.
  if (trial_.Inventoried(failure_.smallest.model)->IsLarge()) return;
  const bool survives = failure_.attempt.sharded().survived;
  if (survives) {
    const Clock::time_point start = Clock::now();
    bool steady = true;
    for (int i = 0; steady && i < kTriesWhenFlaky; ++i) {
      if (i >= kDearRepeats && Since(start) > duration_max) break;
      steady = !Run(failure_.smallest, false).verdict.agrees();
    }
    if (steady) return;
  }
  const int repeats = survives ? kTriesWhenFlaky : kDearRepeats;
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
  if (!failure_.flaky) CheckStability(budget.duration_max / 5);
  if (failure_.flaky) ShrinkOnce(budget, false);
}

void Investigation::Diagnose() {
  if (failure_.flaky) return;
  progress_("running a control");
  const Case& test_case = failure_.smallest;
  const Attribution found = Attribute(trial_, test_case, failure_.attempt);
  failure_.blame = found.blame;
  failure_.control = found.control;
  if (const auto match =
          MatchKnownBug(trial_, foreknowledge_.known, test_case, failure_.attempt, true))
    failure_.cause = DescribeReturn(*match->bug);
  if (trial_.subject().is_mapping && failure_.attempt.map == nullptr &&
      failure_.kind() == Kind::kValues) {
    const Attempt explained = trial_.Run(test_case, {.explains = true});
    failure_.cause = explained.cause;
    failure_.attempt.map = explained.map;
  }
  if (failure_.finding().ordeal && failure_.finding().ordeal->step > 0) {
    progress_("putting state back");
    Attempt explained = trial_.Run(test_case, {.explains = true});
    if (ShowsSameFault(test_case, explained)) failure_.attempt = std::move(explained);
  }
  if (!test_case.after.empty()) {
    failure_.cause =
        "it passes in new processes, so an earlier case leaves something behind, such as a cache";
  }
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
    return Since(start) < duration_max &&
           Run(WithEarlierCases(variant, failure_.smallest), false).verdict.agrees();
  });
}

}  // namespace shardcheck
