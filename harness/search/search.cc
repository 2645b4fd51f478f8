#include "harness/search/search.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/judge/wording.h"
#include "harness/search/draw.h"

namespace shardcheck {
namespace {

using Outcome = Verdict::Outcome;

// Draws in a row that could not be run before the domain is taken to have nothing more.
constexpr int kBarrenDrawsMax = 500;
constexpr size_t kSetbacksMax = 8;
constexpr size_t kNotesMax = 12;
constexpr int kCrowdedCasesMax = 4;
// What this many hits have in common is taken for the finding's cause, and avoided.
constexpr int kHitsBeforeSteering = 6;

// Real weights get few cases, so the world sizes take turns, the largest first. A mapping or a
// trainer may have time for one case only, so its first has several ranks.
uint64_t SeedOfDraw(const Domain& domain, uint64_t seed, int64_t draw) {
  constexpr int kRedrawsMax = 1000;
  seed = MixSeed(seed, std::to_string(draw));
  const std::vector<int>& worlds = domain.worlds();
  const bool opens_mapping =
      (domain.subject().is_mapping || domain.subject().is_trainer()) && draw == 0;
  if (!(domain.subject().has_weights || opens_mapping) || domain.pinned()) return seed;
  const int world = opens_mapping ? worlds[worlds.size() > 1 && worlds[0] == 1 ? 1 : 0]
                                  : worlds.rbegin()[draw % std::ssize(worlds)];
  for (int i = 0; i < kRedrawsMax && DrawCase(domain, seed).world != world; ++i) {
    seed = MixSeed(seed, "again");
  }
  return seed;
}

// Whether a rank with a number of two digits gets rows of some parameter.
bool FillsLateRanks(const Inventory& model) {
  return std::ranges::any_of(model.Parameters(), [](const Holding* parameter) {
    const int64_t rows = parameter->shape.empty() ? 0 : parameter->shape[0];
    return (rows + kCrowdedWorld - 1) / kCrowdedWorld * 10 < rows;
  });
}

// Those of `history` that ran before the failed case, on ranks that it used.
std::vector<Case> CasesBefore(const Case& failed, const std::deque<Case>& history) {
  const std::set<int> worlds = {failed.world, SavingCase(failed).world};
  std::vector<Case> before;
  std::ranges::copy_if(history, std::back_inserter(before), [&](const Case& one) {
    return one != failed && (worlds.contains(one.world) || worlds.contains(SavingCase(one).world));
  });
  return before;
}

// Nobody asked for a crowded world, so a model need not fit one.
std::optional<std::string> WhyNoCrowd(const Attempt& attempt) {
  const Verdict& verdict = attempt.verdict;
  const Finding& finding = verdict.finding;
  if (verdict.outcome == Outcome::kInconclusive) return verdict.reason;
  if (verdict.found() && finding.CutsCaseShort() &&
      (finding.step == "shard" || finding.step == "build" || attempt.RefusedBySubject()))
    return Explain(finding).message;
  return std::nullopt;
}

Trial::Expects ExpectedBy(const Foreknowledge& foreknowledge) {
  return [foreknowledge](const Case& test_case, const Finding& finding) {
    return !foreknowledge.Covering(test_case, finding).empty();
  };
}

std::string SignatureOf(const Verdict& verdict) {
  return verdict.found() ? verdict.finding.Signature()
                         : std::to_string(static_cast<int>(verdict.outcome));
}

}  // namespace

Case DrawWholeCase(Trial& trial, const Domain& domain, uint64_t seed) {
  Case test_case = DrawCase(domain, seed);
  if (const auto model = trial.Inventoried(test_case.model)) {
    test_case.stacks = DrawStacks(domain, test_case.shard, *model, MixSeed(seed, "stacks"));
  }
  return DrawOptions(domain, test_case, MixSeed(seed, "options"));
}

Search::Search(Trial& trial, const Foreknowledge& foreknowledge, const Progress& progress,
               PropertyResult& result)
    : trial_(trial), foreknowledge_(foreknowledge), progress_(progress), result_(result) {
  trial_.Expect(ExpectedBy(foreknowledge));
}

bool Search::ShouldStop() const {
  return hopeless_ || result_.broken.size() >= kSetbacksMax ||
         result_.inconclusive.size() >= kSetbacksMax;
}

void Search::Explore(const Domain& domain, uint64_t seed, const SearchBudget& budget,
                     const std::shared_ptr<const Golden>& golden, const Domain* crowded) {
  const int few = std::min(std::clamp(budget.cases / 5, 1, kCrowdedCasesMax), budget.cases - 1);
  exploration_ = {&domain, seed, budget, golden, crowded, crowded != nullptr ? few : 0};
  for (Trial* lane : budget.lanes) lane->Expect(ExpectedBy(foreknowledge_));
  if (!budget.lanes.empty())
    lookahead_ = std::make_unique<Lookahead>(budget.lanes, domain.worlds(), known_);
  RunTurns(trial_, *this);
  lookahead_.reset();
  for (const std::string& problem : exploration_.idle_globs.value_or(std::set<std::string>())) {
    result_.broken.push_back(
        {exploration_.last_compared, problem + ", in any case that was drawn", true});
  }
}

Case Search::DrawCrowdedCase(uint64_t seed) {
  constexpr int kRedrawsMax = 32;
  std::pair<int, Case> best = {-1, {}};
  for (int i = 0; i < kRedrawsMax && best.first < 3; ++i, seed = MixSeed(seed, "again")) {
    Case drawn = DrawWholeCase(trial_, *exploration_.crowded, seed);
    const auto model = trial_.Inventoried(drawn.model);
    if (model == nullptr || model->IsLarge()) continue;
    const int merit =
        (SavingCase(drawn).world == kCrowdedWorld ? 2 : 0) + (FillsLateRanks(*model) ? 1 : 0);
    if (merit > best.first) best = {merit, std::move(drawn)};
  }
  return best.second;
}

std::optional<Turn> Search::Next() {
  Exploration& now = exploration_;
  if (now.barren >= kBarrenDrawsMax || ShouldStop()) return std::nullopt;
  if (!result_.failures.empty()) now.crowded_left = 0;
  const bool late = now.budget.duration && now.spent > *now.budget.duration && now.cases_run > 0;
  progress_(fmt::format("case {}", result_.tally.compared + 1));
  now.turn_began = Clock::now();
  now.in_crowd =
      now.crowded_left > 0 && (late || now.cases_run + now.crowded_left >= now.budget.cases);
  if (now.in_crowd) {
    now.crowded_left = late ? 0 : now.crowded_left - 1;
    const Case test_case = DrawCrowdedCase(MixSeed(now.seed, std::to_string(now.draws++)));
    if (!test_case.property.empty())
      return Turn{test_case, result_, ReasonToSteer(test_case), always_fresh_};
    now.crowded_left = 0;
    return Next();
  }
  if (late || now.cases_run >= now.budget.cases) return std::nullopt;
  ExpectCases();
  const Case test_case = Draw(now.draws++, now.cases_run);
  return Turn{test_case, result_, ReasonToSteer(test_case), always_fresh_, now.golden};
}

Case Search::Draw(int64_t draw, int64_t cases_run) {
  const Domain& domain = *exploration_.domain;
  const uint64_t seed = exploration_.seed;
  return TakeTurns(domain, DrawWholeCase(trial_, domain, SeedOfDraw(domain, seed, draw)), seed,
                   cases_run);
}

void Search::ExpectCases() {
  Exploration& now = exploration_;
  if (always_fresh_) lookahead_.reset();
  for (now.unexpected = std::max(now.unexpected, now.draws); lookahead_ && lookahead_->room() > 0;
       ++now.unexpected) {
    const int64_t cases_before = now.cases_run + now.unexpected - now.draws;
    const bool only_steered = now.unexpected - now.draws > kBarrenDrawsMax;
    if (cases_before >= now.budget.cases - now.crowded_left || only_steered) return;
    Case test_case = Draw(now.unexpected, cases_before);
    const auto model = trial_.Inventoried(test_case.model);
    // A large model's cases take too much memory to run together.
    if (model != nullptr && model->IsLarge()) return lookahead_.reset();
    if (model != nullptr && ReasonToSteer(test_case).empty())
      lookahead_->Expect(now.unexpected, std::move(test_case));
  }
}

Attempt Search::Run(Trial& trial, const Turn& turn) {
  std::optional<Lookahead::Foreseen> run =
      lookahead_ ? lookahead_->Take(exploration_.draws - 1, turn.test_case) : std::nullopt;
  foreseen_ = false;
  if (!run) return Strategy::Run(trial, turn);
  const Verdict& verdict = run->attempt.verdict;
  // A known bug has shown in a control too, which shares nothing with other cases.
  if (!verdict.agrees() && verdict.outcome != Outcome::kNotRun && !run->match &&
      !seen_alone_.contains(SignatureOf(verdict)))
    return RunAlone(turn, run->attempt);
  if (!run->attempt.sharded().ranks.empty()) trial.Remember(turn.test_case);
  foreseen_ = verdict.found();
  foreseen_match_ = std::move(run->match);
  return std::move(run->attempt);
}

Attempt Search::RunAlone(const Turn& turn, const Attempt& beside) {
  lookahead_->Pause();
  const std::vector<Case> history = CasesBefore(turn.test_case, trial_.history());
  Attempt alone = Strategy::Run(trial_, turn);
  if (SignatureOf(alone.verdict) == SignatureOf(beside.verdict)) {
    if (alone.verdict.found()) seen_alone_.insert(SignatureOf(alone.verdict));
    return alone;
  }
  // It depends on chance, on earlier cases, or on something that the lanes share, such as a file.
  // From here on, the search is what it would have been with one job.
  lookahead_.reset();
  if (!alone.verdict.agrees()) return alone;
  for (const Case& earlier : history) trial_.Run(earlier);
  alone = Strategy::Run(trial_, turn);
  if (alone.verdict.agrees()) {
    result_.notes.insert(
        "a case failed beside others and passes alone, so the later ones ran one at a time; if "
        "cases share a file or a port, give --jobs 1");
  }
  return alone;
}

void Search::Replay(const Domain& domain, const Case& test_case, int tries,
                    const std::shared_ptr<const Golden>& golden) {
  exploration_.in_crowd = false;
  Attempt attempt;
  for (int i = 0; i < tries; ++i) {
    attempt = trial_.Run(test_case, {.fresh = true, .golden = golden.get()});
    if (!attempt.verdict.agrees()) break;
  }
  if (std::optional<Failure> failure =
          Account(*this, {.test_case = test_case, .result = result_, .golden = golden},
                  std::move(attempt))) {
    failure->flaky = tries > 1;
    Failure& kept = result_.failures.emplace_back(std::move(*failure));
    Investigation(trial_, domain, foreknowledge_, progress_, kept).Diagnose();
  }
}

std::string Search::ReasonToSteer(const Case& test_case) {
  const auto model = hazards_.empty() ? nullptr : trial_.Inventoried(test_case.model);
  if (model == nullptr) return "";
  const Features features = PredictFeatures(test_case, *model, habits_);
  for (const auto& [name, hazard] : hazards_) {
    if (hazard.hits >= kHitsBeforeSteering && HasAll(features, hazard.features))
      return hazard.reason;
  }
  return "";
}

void Search::NoteHazard(const std::string& name, const Case& test_case, const std::string& reason) {
  const Features features =
      PredictFeatures(test_case, *trial_.Inventoried(test_case.model), habits_);
  Hazard& hazard = hazards_.try_emplace(name, Hazard{features, 0, reason}).first->second;
  std::erase_if(hazard.features, [&](const std::string& word) { return !features.contains(word); });
  ++hazard.hits;
}

void Search::RecordSetback(const Case& test_case, const Attempt& attempt) {
  const Verdict& verdict = attempt.verdict;
  const bool misdeclared = verdict.outcome == Outcome::kMisdeclared;
  (verdict.outcome == Outcome::kBroken || misdeclared ? result_.broken : result_.inconclusive)
      .push_back({test_case, verdict.reason, misdeclared});
  hopeless_ |= misdeclared;
  // Another deadline would cost as much again, and a model that does not build is not worth more.
  hopeless_ |= attempt.reference().ranks.empty() ||
               attempt.reference().end == Evidence::End::kTimeout ||
               attempt.sharded().end == Evidence::End::kTimeout;
}

Lesson Search::Observe(const Turn& turn, const Attempt& attempt) {
  const Verdict& verdict = attempt.verdict;
  Exploration& now = exploration_;
  if (const auto why = now.in_crowd ? WhyNoCrowd(attempt) : std::nullopt) {
    if (++result_.not_run[fmt::format("the model does not run on {} ranks", kCrowdedWorld)] == 1) {
      result_.notes.insert(fmt::format("a case did not run on {} ranks: {}", kCrowdedWorld,
                                       Split(*why, '\n').front()));
    }
    return Lesson::kVoid;
  }
  for (const std::string& note : verdict.notes) {
    if (result_.notes.size() < kNotesMax) result_.notes.insert(note);
  }
  const bool ran = verdict.outcome != Outcome::kNotRun;
  if (ran && !verdict.compared()) RecordSetback(turn.test_case, attempt);
  if (verdict.idle_globs) {
    // A glob may be meant for some of the cases only.
    if (!now.idle_globs) now.idle_globs = verdict.idle_globs;
    std::erase_if(*now.idle_globs, [&](auto& glob) { return !verdict.idle_globs->contains(glob); });
    now.last_compared = turn.test_case;
  }
  if (verdict.compared()) {
    result_.tolerance_used = std::max(result_.tolerance_used, verdict.tolerance_used);
    result_.interruptions += attempt.interruptions;
    for (const StepMemory& memory : attempt.memory) {
      MemoryPeak& most = result_.peaks[{memory.step, memory.ranks.size()}];
      if (memory.peak() >= most.memory.peak()) most = {turn.test_case, memory};
    }
  }
  const Lesson lesson = verdict.found() ? RecordFailure(turn, attempt) : Lesson::kNothingNew;
  const bool made_up_for = lesson == Lesson::kVoid && ++now.cut_short <= now.budget.cases;
  now.barren = ran ? 0 : now.barren + 1;
  now.cases_run += ran && !made_up_for ? 1 : 0;
  now.spent += Since(now.turn_began);
  return lesson;
}

Lesson Search::RecordFailure(const Turn& turn, const Attempt& attempt) {
  const Case& test_case = turn.test_case;
  const Verdict& verdict = attempt.verdict;
  habits_ = ObserveHabits(attempt);
  const std::string signature = verdict.finding.Signature();
  const bool cuts_short = verdict.finding.CutsCaseShort();
  const std::optional<KnownMatch> match =
      std::exchange(foreseen_, false) ? foreseen_match_ : known_.Match(trial_, test_case, attempt);
  if (match) known_.Keep(trial_.subject(), test_case, attempt, *match);
  if (cuts_short && match) {
    // The list says what the bug needs, so there is no need to learn it. A user's own fault cannot
    // be seen in a case that this one ends, but can beside a silent one: those cases go on.
    ++result_.not_run["cut short by the known bug " + match->bug->id];
    const std::string reason = "steered round the known bug " + match->bug->id;
    const Features predicted =
        PredictFeatures(test_case, *trial_.Inventoried(test_case.model), habits_);
    if (HasAll(predicted, match->symptom->features)) {
      hazards_[fmt::format("{} {}", reason, fmt::join(match->symptom->features, " "))] = {
          match->symptom->features, kHitsBeforeSteering, reason};
    }
  } else if (cuts_short && !attempt.sharded().survived &&
             foreknowledge_.Covering(test_case, verdict.finding).empty()) {
    // Steering round an expected failure would hide those beside it, with nobody told.
    NoteHazard(signature, test_case, "steered round a finding");
  }
  const Lesson if_seen = cuts_short && match ? Lesson::kVoid : Lesson::kNothingNew;
  for (Failure& seen : match ? result_.known : result_.failures) {
    if (match ? seen.known->id == match->bug->id : IsLike(seen, test_case, verdict.finding)) {
      ++seen.hits;
      return if_seen;
    }
  }
  if (!match) return Lesson::kNewFailure;
  result_.known.push_back({.drawn = test_case,
                           .smallest = test_case,
                           .attempt = attempt,
                           .golden = turn.golden,
                           .blame = Blame::kPyTorch,
                           .control = match->control,
                           .known = *match->bug});
  return if_seen;
}

void Search::Investigate(Failure failure) {
  if (lookahead_) lookahead_->Pause();
  const ShrinkBudget& budget = exploration_.budget.shrink;
  Failure& kept = result_.failures.emplace_back(std::move(failure));
  const Domain& domain = exploration_.in_crowd ? *exploration_.crowded : *exploration_.domain;
  Investigation investigation(trial_, domain, foreknowledge_, progress_, kept);
  const std::vector<Case> history = CasesBefore(kept.drawn, trial_.history());
  bool confirmed = false;
  try {
    confirmed = investigation.Confirm() || investigation.Recall(history, budget);
  } catch (const Unavailable&) {
    // Whatever took the ranks away may be what made them fail.
    result_.failures.pop_back();
    throw;
  }
  if (!confirmed) {
    result_.notes.insert(fmt::format(
        "a case failed ({}) after others had run in the same processes, and passes in new ones, "
        "also after this subject's earlier cases; every later case got new processes",
        Headline(kept.kind())));
    always_fresh_ = true;
    hazards_.erase(kept.finding().Signature());
    result_.failures.pop_back();
    return;
  }
  // A fresh world may have shown another fault than the warm one did, and one that was found
  // before.
  if (MergeLast()) return;
  // Each run that stalls costs a whole deadline.
  hopeless_ |= kept.code() == Code::kStalled;
  if (budget.runs_max == 0 || kept.code() == Code::kStalled) return investigation.Diagnose();
  investigation.Minimize(budget);
  if (!MergeLast()) investigation.Explain(budget.duration_max / 3);
}

bool Search::IsLike(const Failure& seen, const Case& test_case, const Finding& finding) {
  return seen.finding().Signature() == finding.Signature() &&
         foreknowledge_.Covering(seen.smallest, seen.finding()) ==
             foreknowledge_.Covering(test_case, finding) &&
         HasAll(PredictFeatures(test_case, *trial_.Inventoried(test_case.model), {}),
                NeededNestings(seen.smallest));
}

bool Search::MergeLast() {
  const Failure& last = result_.failures.back();
  for (Failure& seen : result_.failures) {
    if (&seen != &last && IsLike(seen, last.smallest, last.finding())) {
      ++seen.hits;
      result_.failures.pop_back();
      return true;
    }
  }
  return false;
}

}  // namespace shardcheck
