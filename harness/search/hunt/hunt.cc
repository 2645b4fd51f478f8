#include "harness/search/hunt/hunt.h"

#include <algorithm>

#include "harness/core/base/interrupt.h"
#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/search/draw.h"
#include "harness/search/hunt/symptoms.h"
#include "harness/search/search.h"
#include "harness/search/vary.h"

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
  drawn_properties_ = drawn_properties;
  seed_ = seed;
  budget_ = budget;
  RunTurns(trial_, *this);
  const Seconds spent = Since(budget.start);
  const Seconds left = std::min(budget.duration - spent, spent * kExplainingShare * 2);
  Explain(Clock::now() + std::chrono::duration_cast<Clock::duration>(left));
}

bool Hunt::WantsMore(const Ground& ground) const {
  // However late it is, each property gets one draw.
  const bool has_time = Since(budget_.start) < budget_.duration * (1 - kExplainingShare);
  return Contains(drawn_properties_, ground.result.property) && (has_time || ground.draws == 0) &&
         ground.result.tally.compared < budget_.cases &&
         ground.draws < kDrawsPerCaseMax * budget_.cases;
}

bool Hunt::BeginRound() {
  for (Ground& ground : grounds_) {
    if (WantsMore(ground)) round_.insert(round_.end(), Turns(ground.domain), &ground);
  }
  return !round_.empty();
}

std::optional<Turn> Hunt::Next() {
  if (current_ != nullptr) current_->result.seconds += Since(turn_began_).count();
  std::erase_if(round_, [&](const Ground* ground) { return !WantsMore(*ground); });
  if (round_.empty() && !BeginRound()) return std::nullopt;
  current_ = round_.front();
  round_.pop_front();
  turn_began_ = Clock::now();
  const uint64_t seed =
      MixSeed(seed_, current_->result.property + std::to_string(current_->draws++));
  Turn turn = {Draw(*current_, seed), current_->result};
  const auto foretells = [&](const Cause& cause) { return cause.Foretells(turn.test_case); };
  if (seed % kUnsteeredOneIn != 0 && std::any_of(causes_.begin(), causes_.end(), foretells))
    turn.avoided = "steered round a finding";
  progress_(fmt::format("{:.0f} s, {}: {}", Since(budget_.start).count(),
                        Counted(std::ssize(causes_), "cause"), turn.test_case.property));
  return turn;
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

Lesson Hunt::Observe(const Turn& turn, const Attempt& attempt) {
  const Case& test_case = turn.test_case;
  const Verdict& verdict = attempt.verdict;
  coverage_.Add(Words(test_case), verdict.compared());
  if (verdict.outcome == Outcome::kNotRun) return Lesson::kNothingNew;
  if (!verdict.compared()) {
    // Nobody asked for this model, so one that cannot be checked takes nothing from the others.
    constexpr size_t kReasonBytesMax = 110;
    const std::string reason = Abridged(Split(verdict.reason, '\n').front(), kReasonBytesMax);
    if (attempt.sharded().end == Evidence::End::kTimeout) {
      turn.result.inconclusive.push_back({test_case, verdict.reason});
    } else {
      ++turn.result.not_run["no verdict: " + reason];
    }
    return Lesson::kNothingNew;
  }
  for (Cause& cause : causes_) {
    if (cause.Foretells(test_case) &&
        !(verdict.found() && cause.MayExplain(test_case, verdict.finding)))
      cause.NoteMiss(test_case);
  }
  const bool is_new = verdict.found() && !Absorbed(test_case, verdict.finding);
  return is_new ? Lesson::kNewFailure : Lesson::kNothingNew;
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
      cause.Keep(Annotate(std::move(moved)));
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
    const Property& property = ground.domain.property();
    if (property.adopt == nullptr || property.name == failure.smallest.property) continue;
    std::optional<Case> plain = property.adopt(failure.smallest, failure.finding().step);
    if (!plain || !Contains(ground.domain.routes(), plain->route)) continue;
    plain->property = property.name;
    ShowsAgain(failure, ground.domain.Normalized(*plain), false);
  }
  const Domain& domain = GroundOf(failure.smallest.property).domain;
  // Every later step is cheaper on fewer ranks, and under the first recipe.
  for (const int world : domain.worlds()) {
    Case fewer = failure.smallest;
    if (std::exchange(fewer.world, world) <= world ||
        ShowsAgain(failure, domain.Normalized(fewer), false))
      break;
  }
  if (const auto plainer = WithShard(failure.smallest, domain.subject().shards.front());
      plainer && *plainer != failure.smallest)
    ShowsAgain(failure, domain.Normalized(*plainer), false);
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
  failure.found_after_seconds = Since(budget_.start).count();
  Minimize(failure);
  if (Absorbed(failure.smallest, failure.finding())) return;
  for (Cause& cause : causes_) {
    if (!cause.AbsorbVariant(failure.smallest, failure.finding())) continue;
    cause.Keep(Annotate(std::move(failure)));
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
  on_finding_(causes_.emplace_back(Annotate(std::move(failure))).failure());
}

Failure Hunt::Annotate(Failure failure) {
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
  std::vector<Failure> unlisted;
  std::vector<Failure> listed;
  for (const Cause& cause : causes_) {
    Failure failure = cause.Reported(known);
    if (!failure.known && failure.smallest == cause.failure().smallest)
      failure.other_symptoms = cause.WithOtherValues();
    const auto same = std::ranges::find_if(listed, [&](const Failure& seen) {
      return failure.known && seen.known->id == failure.known->id &&
             seen.smallest.property == failure.smallest.property;
    });
    if (same != listed.end()) {
      same->hits += failure.hits;
    } else {
      (failure.known ? listed : unlisted).push_back(std::move(failure));
    }
  }
  unlisted = GroupSymptoms(std::move(unlisted), trial_.subject());
  std::vector<PropertyResult> results;
  for (const Ground& ground : grounds_) {
    PropertyResult& result = results.emplace_back(ground.result);
    const auto is_its = [&](const Failure& one) {
      return one.smallest.property == result.property;
    };
    std::ranges::copy_if(unlisted, std::back_inserter(result.failures), is_its);
    std::ranges::copy_if(listed, std::back_inserter(result.known), is_its);
  }
  return results;
}

}  // namespace shardcheck
