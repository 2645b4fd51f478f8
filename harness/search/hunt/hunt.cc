#include "harness/search/hunt/hunt.h"

#include <algorithm>

#include "harness/core/base/interrupt.h"
#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/search/draw.h"
#include "harness/search/search.h"
#include "harness/search/vary.h"
#include "properties/reshard.h"

namespace shardcheck {
namespace {

using Outcome = Verdict::Outcome;

// Of models, and of stacks and options for the model that was taken.
constexpr int kCandidates = 4;
// One foretold case in this many runs anyway, since another fault may lie before the known one.
constexpr uint64_t kUnsteeredOneIn = 12;
constexpr ShrinkBudget kHuntShrink = {.runs_max = 150, .duration_max = Seconds(20)};
// Ends a hunt for a number of cases, if a property gets none to compare.
constexpr int64_t kDrawsPerCaseMax = 50;
constexpr int kFreshTries = 3;
// The part of the time that is kept for explanations.
constexpr double kExplainingShare = 0.05;

// Properties with more to choose from get more turns.
int Turns(const Domain& domain) { return 1 + static_cast<int>(domain.options().size() + 1) / 4; }

Json Sizes(const Case& test_case) {
  Json sizes = Json::array();
  for (const Json& value : test_case.model.params) {
    if (value.is_number()) sizes.push_back(value);
  }
  return sizes;
}

// A plainer model has other paths. Each stack that lost its module moves to the most alike.
Case Rehoused(Case test_case, const Inventory& model) {
  const auto leaf = [](const std::string& path) { return path.substr(path.rfind('.') + 1); };
  Stacks moved;
  for (Stack stack : test_case.stacks) {
    if (!stack.path.empty() && !Contains(model.wrappable, stack.path) && !model.wrappable.empty()) {
      const auto alike =
          std::find_if(model.wrappable.begin(), model.wrappable.end(),
                       [&](const std::string& path) { return leaf(path) == leaf(stack.path); });
      stack.path = alike != model.wrappable.end() ? *alike : model.wrappable.front();
    }
    const bool shards = Contains(stack.recipes, test_case.shard);
    const bool taken = std::any_of(moved.begin(), moved.end(),
                                   [&](const Stack& other) { return other.path == stack.path; });
    if (!taken && (!shards || stack.path.empty() || Contains(model.shardable, stack.path)))
      moved.push_back(stack);
  }
  std::stable_sort(moved.begin(), moved.end(),
                   [](const Stack& a, const Stack& b) { return a.path.size() > b.path.size(); });
  if (moved.size() != test_case.stacks.size() ||
      !std::is_permutation(moved.begin(), moved.end(), test_case.stacks.begin()))
    test_case.stacks = moved;
  return test_case;
}

template <typename Make>
Case Newest(const Coverage& coverage, const std::list<Cause>& causes, uint64_t seed, Make make) {
  std::pair<double, Case> best = {-HUGE_VAL, {}};
  for (int i = 0; i < kCandidates; ++i) {
    Case candidate = make(MixSeed(seed, std::to_string(i)));
    const auto foretells = [&](const Cause& cause) { return cause.Foretells(candidate); };
    const double score = coverage.Novelty(Words(candidate)) -
                         (std::any_of(causes.begin(), causes.end(), foretells) ? 1 : 0);
    if (score > best.first) best = {score, std::move(candidate)};
  }
  return best.second;
}

}  // namespace

Hunt::Hunt(Trial& trial, const std::vector<const Property*>& properties,
           const std::vector<int>& worlds, const Progress& progress,
           std::function<void(const Failure&)> on_finding)
    : trial_(trial), progress_(progress), on_finding_(std::move(on_finding)) {
  const Subject& subject = trial.subject();
  for (const Property* property : properties) {
    grounds_.push_back(
        {Domain(subject, *property, worlds), {subject.name, subject.file, property->name}});
  }
}

Hunt::Ground& Hunt::GroundOf(const std::string& property) {
  return *std::find_if(grounds_.begin(), grounds_.end(),
                       [&](const Ground& ground) { return ground.result.property == property; });
}

void Hunt::Run(const Names& drawn_properties, uint64_t seed, const HuntBudget& budget) {
  start_ = budget.start;
  const auto has_time = [&] { return Since(start_) < budget.duration * (1 - kExplainingShare); };
  const auto wants_more = [&](const Ground& ground) {
    return Contains(drawn_properties, ground.result.property) &&
           ground.result.tally.compared < budget.cases &&
           ground.draws < kDrawsPerCaseMax * budget.cases;
  };
  bool first_round = true;
  do {
    for (Ground& ground : grounds_) {
      for (int turn = 0; turn < Turns(ground.domain) && wants_more(ground) &&
                         (has_time() || (first_round && turn == 0));
           ++turn) {
        ThrowIfInterrupted();
        const Clock::time_point began = Clock::now();
        const uint64_t drawn =
            MixSeed(seed, ground.result.property + std::to_string(ground.draws++));
        const Case test_case = Draw(ground, drawn);
        const auto foretells = [&](const Cause& cause) { return cause.Foretells(test_case); };
        if (drawn % kUnsteeredOneIn != 0 &&
            std::any_of(causes_.begin(), causes_.end(), foretells)) {
          ++ground.result.not_run["steered round a finding"];
          coverage_.Add(Words(test_case), false);
          continue;
        }
        progress_(fmt::format("{:.0f} s, {}: {}", Since(start_).count(),
                              Counted(std::ssize(causes_), "cause"), test_case.property));
        Try(ground, test_case);
        ground.result.seconds += Since(began).count();
      }
    }
    first_round = false;
  } while (has_time() && std::any_of(grounds_.begin(), grounds_.end(), wants_more));
  const Seconds left =
      std::min(budget.duration - Since(start_), Since(start_) * kExplainingShare * 2);
  Explain(Clock::now() + std::chrono::duration_cast<Clock::duration>(left));
}

void Hunt::Join(Hunt& other) {
  for (Ground& theirs : other.grounds_) {
    PropertyResult& result = GroundOf(theirs.result.property).result;
    if (theirs.result.seconds > 0) std::swap(result, theirs.result);
    result.notes.merge(theirs.result.notes);
  }
  coverage_.Add(other.coverage_);
  other.causes_.remove_if([&](const Cause& theirs) {
    return std::any_of(causes_.begin(), causes_.end(),
                       [&](Cause& cause) { return cause.AbsorbCause(theirs); });
  });
  causes_.splice(causes_.end(), other.causes_);
}

Case Hunt::Draw(Ground& ground, uint64_t seed) {
  const Domain& domain = ground.domain;
  const Case built =
      Newest(coverage_, {}, seed, [&](uint64_t one) { return DrawCase(domain, one); });
  const auto model = trial_.Inventoried(built.model);
  return Newest(coverage_, causes_, MixSeed(seed, "rest"), [&](uint64_t one) {
    Case test_case = built;
    if (model != nullptr) test_case.stacks = DrawStacks(domain, built.shard, *model, one);
    return DrawOptions(domain, test_case, MixSeed(one, "options"));
  });
}

void Hunt::Try(Ground& ground, const Case& test_case) {
  Attempt attempt = trial_.Run(test_case);
  const Verdict& verdict = attempt.verdict;
  PropertyResult& result = ground.result;
  const bool compared = verdict.agrees() || verdict.found();
  coverage_.Add(Words(test_case), compared);
  if (verdict.outcome == Outcome::kNotRun) {
    ++result.not_run[verdict.reason];
  } else if (!compared && attempt.sharded.end == Evidence::End::kTimeout) {
    result.inconclusive.push_back({test_case, verdict.reason});
  } else if (!compared) {
    // Nobody asked for this model, so one that cannot be checked takes nothing from the others.
    constexpr size_t kReasonBytesMax = 110;
    ++result
          .not_run["no verdict: " + Abridged(Split(verdict.reason, '\n').front(), kReasonBytesMax)];
  }
  if (!compared) return;
  result.tally.Count(test_case.world, attempt.spread);
  for (Cause& cause : causes_) {
    if (cause.Foretells(test_case) &&
        !(verdict.found() && cause.MayExplain(test_case, verdict.finding)))
      cause.NoteMiss(test_case);
  }
  if (verdict.found() && !Absorbed(test_case, verdict.finding)) {
    Investigate({.drawn = test_case,
                 .smallest = test_case,
                 .attempt = std::move(attempt),
                 .found_after_seconds = Since(start_).count()});
  }
}

bool Hunt::Absorbed(const Case& test_case, const Finding& finding) {
  for (Cause& cause : causes_) {
    if (!cause.MayExplain(test_case, finding)) continue;
    if (!cause.HasShownWith(test_case)) {
      // Under another recipe or route it is the same cause if the small case fails there too.
      Failure moved = cause.failure();
      const Domain& domain = GroundOf(moved.smallest.property).domain;
      Case there = WithShard(moved.smallest, test_case.shard).value_or(moved.smallest);
      if (Contains(domain.routes(), test_case.route)) there.route = test_case.route;
      there.world = test_case.world;
      moved.minimal &= there.world <= moved.smallest.world;
      if (!ShowsAgain(moved, domain.Normalized(there), false)) continue;
      cause.Keep(Described(std::move(moved)));
    }
    cause.Absorb(test_case);
    return true;
  }
  return false;
}

bool Hunt::ShowsAgain(Failure& failure, const Case& candidate, bool fresh) {
  ThrowIfInterrupted();
  Attempt attempt = trial_.Run(candidate, {.fresh = fresh});
  if (!attempt.verdict.found() || Gist(attempt.verdict.finding) != Gist(failure.finding()))
    return false;
  failure.smallest = candidate;
  failure.attempt = std::move(attempt);
  return true;
}

void Hunt::Minimize(Failure& failure) {
  // A fault in a plain load or save is best shown as that.
  for (const Ground& ground : grounds_) {
    const std::string& name = ground.result.property;
    const std::string& step = failure.finding().step;
    if ((name != step && !(name == "save" && step == "shard")) || name == failure.smallest.property)
      continue;
    Case plain = name == "save" ? SavingCase(failure.smallest) : failure.smallest;
    plain.property = name;
    if (name == "save") plain.strict = true;
    if (name == "save" && plain.route == "broadcast") plain.route = "rank0";
    if (Contains(ground.domain.routes(), plain.route))
      ShowsAgain(failure, ground.domain.Normalized(plain), false);
  }
  const Domain& domain = GroundOf(failure.smallest.property).domain;
  const Case start = failure.smallest;
  // A word whose loss alone ended the failure is not tried without again.
  Features needed;
  failure.minimal =
      Shrink(domain, trial_.Inventoried(start.model)->shardable, start, kHuntShrink,
             [&](const Case& candidate) {
               const Features words = Words(candidate);
               if (!HasAll(words, needed)) return false;
               progress_("shrinking " + DescribeBuilds(failure.smallest));
               const auto model = trial_.Inventoried(candidate.model);
               if (model != nullptr && ShowsAgain(failure, Rehoused(candidate, *model), false))
                 return true;
               Features lost = Traits(failure.smallest);
               std::erase_if(lost, [&](const std::string& word) { return words.contains(word); });
               const bool same_sizes = Sizes(candidate) == Sizes(failure.smallest);
               if (lost.size() == 1 && same_sizes && HasAll(Words(failure.smallest), words))
                 needed.merge(lost);
               return false;
             });
}

void Hunt::Investigate(Failure failure) {
  Minimize(failure);
  if (Absorbed(failure.smallest, failure.finding())) return;
  for (Cause& cause : causes_) {
    if (!cause.AbsorbVariant(failure.smallest, failure.finding())) continue;
    cause.Keep(Described(std::move(failure)));
    return;
  }
  int tries = 0;
  while (tries < kFreshTries && !ShowsAgain(failure, Case(failure.smallest), true)) ++tries;
  if (tries == kFreshTries) {
    GroundOf(failure.smallest.property)
        .result.notes.insert(fmt::format(
            "a case failed ({}) after others had run in the same processes, and passes in new ones",
            Headline(failure.kind())));
    return;
  }
  failure.flaky = tries > 0;
  on_finding_(causes_.emplace_back(Described(std::move(failure))).failure());
}

Failure Hunt::Described(Failure failure) {
  failure.blame = Blame::kPyTorch;
  failure.features = ObserveFeatures(failure.smallest, *trial_.Inventoried(failure.smallest.model),
                                     failure.attempt);
  return failure;
}

void Hunt::Explain(Clock::time_point deadline) {
  int left = static_cast<int>(causes_.size());
  for (Cause& cause : causes_) {
    Failure& failure = cause.failure();
    const Clock::time_point end = Clock::now() + (deadline - Clock::now()) / left--;
    if (failure.flaky) continue;
    progress_("finding what makes each pass");
    failure.passes_with = FindPassingVariants(
        GroundOf(failure.smallest.property).domain, failure.smallest, [&](const Case& variant) {
          return Clock::now() < end && trial_.Run(variant).verdict.agrees();
        });
  }
}

std::vector<PropertyResult> Hunt::Results(const std::vector<KnownBug>& known) const {
  std::vector<PropertyResult> results;
  for (const Ground& ground : grounds_) {
    PropertyResult& result = results.emplace_back(ground.result);
    for (const Cause& cause : causes_) {
      Failure failure = cause.Reported(known);
      if (failure.smallest.property != result.property) continue;
      const auto same =
          std::find_if(result.known.begin(), result.known.end(), [&](const Failure& seen) {
            return failure.known && seen.known->id == failure.known->id;
          });
      if (same != result.known.end()) {
        same->hits += failure.hits;
      } else {
        (failure.known ? result.known : result.failures).push_back(std::move(failure));
      }
    }
  }
  return results;
}

}  // namespace shardcheck
