#include "properties/trainers/runs.h"

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/judge/endings.h"
#include "harness/judge/unchanged.h"
#include "harness/judge/wording.h"

namespace shardcheck {
namespace {

constexpr size_t kSharedRunsMax = 64;

Step SignalStep(Signal signal) {
  return {Op::kSignalWatch, {{"signal", std::string(1, static_cast<char>(signal))}}};
}

Step WatchStep(const FileWatch& watch) {
  Json arguments = DescribeFilter(FileFilter());
  arguments.erase("calls");
  arguments["place"] = watch.meeting_place().string();
  return {Op::kWatchFiles, arguments};
}

Step TrainStep(int number, bool if_pending = false) {
  return {Op::kTrain,
          {{"number", number}, {"name", StepReport(number)}, {"if_pending", if_pending}}};
}

bool SavesAsynchronously(const Evidence& evidence) {
  return std::ranges::any_of(Sightings(evidence, "save"), [](const Sighting& save) {
    return save.report->facts().at("asynchronous").get<bool>();
  });
}

Verdict Misdeclared(std::string reason) {
  return Verdict::Of(Verdict::Outcome::kMisdeclared, std::move(reason));
}

// Sets `loaded` to the step that all ranks returned. A rank that did not get so far says nothing.
Verdict JudgeLoad(const Leg& leg, const Evidence& evidence, bool interrupted, int& loaded) {
  WrongStep wrong = {Names(evidence.ranks.size()), leg.loads};
  std::vector<int> at_fault;
  for (const Sighting& load : Sightings(evidence, "load")) {
    const Json& step = load.report->facts().at("step");
    wrong.returned[load.rank] = load.report->facts().at("text");
    if (step.is_null() && !interrupted) {
      return Misdeclared(fmt::format(
          "its load returned {} on rank {}; it must return how many steps the checkpoint had made",
          wrong.returned[load.rank], load.rank));
    }
    const bool allowed = !step.is_null() && std::ranges::count(leg.loads, step.get<int>()) > 0;
    if (allowed && loaded == 0) loaded = step;
    if (!allowed || step != loaded) at_fault.push_back(load.rank);
  }
  if (!at_fault.empty() || Contains(wrong.returned, "")) loaded = 0;
  if (at_fault.empty()) return {};
  return Verdict::Of(
      {.code = Code::kWrongStep, .step = "load", .ranks = at_fault, .details = {wrong}});
}

}  // namespace

std::string StepReport(int number) { return fmt::format("step {}", number); }

std::vector<int> StepsFrom(int first, int last) {
  std::vector<int> numbers;
  for (int number = first; number <= last; ++number) numbers.push_back(number);
  return numbers;
}

Names Spelled(const std::vector<int>& numbers) {
  Names names;
  for (const int number : numbers) names.push_back(std::to_string(number));
  return names;
}

TrainerRuns::TrainerRuns(const Lab& lab, const Case& test_case)
    : lab_(lab),
      case_(test_case),
      scratch_(lab.executor.CaseFolder().value()),
      course_{.steps = lab.subject.steps} {
  Clear();
}

void TrainerRuns::Clear() {
  course_.legs.clear();
  EmptyFolder(folder());
}

Steps TrainerRuns::StepsOf(const Leg& leg, const FileWatch* watch, bool arms) const {
  Steps steps;
  if (watch != nullptr) steps.push_back(WatchStep(*watch));
  steps.push_back(
      {Op::kBuildTrainer, {{"params", case_.model.params}, {"folder", folder().string()}}});
  const bool delays = watch != nullptr && !arms;
  bool pending = false;
  const auto await = [&] {
    if (pending && delays) steps.push_back(SignalStep(Signal::kRelease));
    if (std::exchange(pending, false)) steps.push_back({Op::kAwaitSave});
  };
  const int first = leg.loads.empty() ? 0 : leg.loads.front();
  for (int number = first; number <= leg.until; ++number) {
    if (number == first && first > 0) steps.push_back({Op::kLoadTrainer});
    if (number > first) steps.push_back(TrainStep(number));
    await();
    if (std::ranges::count(leg.saves, number) > 0) {
      if (delays) steps.push_back(SignalStep(Signal::kDelay));
      if (arms && number == leg.saves.back()) steps.push_back(SignalStep(Signal::kArm));
      steps.push_back({Op::kSaveTrainer, {{"number", number}, {"delays", delays}}});
      pending = true;
    }
    if (leg.also.contains(number)) Append(steps, leg.also.at(number));
  }
  if (pending) steps.push_back(TrainStep(leg.until + 1, true));
  await();
  return steps;
}

Evidence TrainerRuns::Perform(const Leg& leg, const FileWatch* watch, bool arms) {
  course_.legs.push_back(leg);
  last_ = lab_.executor.PerformAlone(lab_.subject.name, leg.world, StepsOf(leg, watch, arms),
                                     course_.legs.size() - 1);
  course_.asynchronous |= SavesAsynchronously(last_);
  return last_;
}

Evidence TrainerRuns::Run(const Leg& leg) {
  if (!course_.asynchronous || leg.saves.empty() || WhyNoWatch()) return Perform(leg);
  const FileWatch watch(folder());
  return Perform(leg, &watch);
}

Evidence TrainerRuns::RunShared(const Leg& leg) {
  auto& shared = *lab_.shared_runs;
  const std::string key =
      fmt::format("{} {}", leg.world, Dump(EncodeSteps(StepsOf(leg, nullptr, false))));
  Clear();
  if (!shared.contains(key) || lab_.fresh) {
    if (shared.size() >= kSharedRunsMax) shared.clear();
    return shared[key] = Perform(leg);
  }
  course_.legs = {leg};
  last_ = shared.at(key);
  course_.asynchronous |= SavesAsynchronously(last_);
  return last_;
}

Ride TrainerRuns::RunWatched(const Leg& leg, std::optional<Trap> trap) {
  FileWatch watch(folder(), std::move(trap));
  Evidence evidence = Perform(leg, &watch, true);
  return {std::move(evidence), watch.Finish()};
}

Evidence TrainerRuns::RunStraight(int world, int until, const std::map<int, Steps>& also,
                                  size_t turn) {
  const Leg leg = {.world = world, .until = until, .also = also};
  return lab_.executor.PerformAlone(lab_.subject.name, world, StepsOf(leg, nullptr, false), turn);
}

Verdict TrainerRuns::Begin() {
  straight_ = RunShared({.world = case_.world, .until = steps()});
  for (const Sighting& built : Sightings(straight_, "trainer")) {
    const Json& facts = built.report->facts();
    if (facts.at("missing").empty()) continue;
    return Misdeclared(fmt::format(
        "its function returns a {}, which has no method {}; a trainer needs step(), save(folder) "
        "and load(folder)",
        facts.at("class").get<std::string>(), Join(facts.at("missing").get<Names>(), " or ")));
  }
  if (straight_.end != Evidence::End::kFinished) {
    Verdict ending = JudgeEnding(straight_);
    if (!ending.found()) return ending;
    return Misdeclared(fmt::format("it fails in {} although it is neither saved nor stopped: {}",
                                   ending.finding.step, Explain(ending.finding).message));
  }
  const auto is_empty = [](const Sighting& step) { return step.report->holdings().empty(); };
  if (std::ranges::all_of(Sightings(straight_, StepReport(steps())), is_empty)) {
    return Verdict::Of(Verdict::Outcome::kInconclusive,
                       "there is nothing to compare: step() returns None, and the trainer holds no "
                       "module with a parameter or a buffer");
  }
  return {};
}

std::optional<Finding> TrainerRuns::FindDeparture(const Evidence& evidence) const {
  for (int number = 1; number <= steps(); ++number) {
    Finding finding = {.code = Code::kResumeDiffers, .ordeal = Ordeal{.step = number}};
    std::set<std::string> named;
    for (Sighting sighting : Sightings(evidence, StepReport(number))) {
      sighting.before = straight_.ranks.at(sighting.rank).Find(StepReport(number));
      // A module that only a load or a save brings into being is no part of the run.
      Names keys;
      for (const Holding& holding : sighting.before->holdings()) keys.push_back(holding.key);
      if (sighting.report->Find("step()") != nullptr) keys.emplace_back("step()");
      for (const std::string& key : keys) {
        const std::optional<Changed> change = FindChange(sighting, key);
        if (!change) continue;
        if (finding.details.empty()) finding.details.emplace_back(*change);
        if (named.insert(key).second) finding.keys.push_back(key);
        if (finding.ranks.empty() || finding.ranks.back() != sighting.rank)
          finding.ranks.push_back(sighting.rank);
      }
    }
    if (!finding.keys.empty()) return finding;
  }
  return std::nullopt;
}

Verdict TrainerRuns::JudgeCourse(const Leg& leg, const Evidence& evidence, Ordeal ordeal) {
  int loaded = 0;
  Verdict verdict = JudgeLoad(leg, evidence, ordeal.interruption.has_value(), loaded);
  if (loaded > 0 || (!leg.loads.empty() && !ordeal.interruption))
    ordeal.resumes.push_back(loaded > 0 ? loaded : leg.loads.back());
  if (verdict.agrees() && evidence.end != Evidence::End::kFinished) {
    // The same steps have ended in time from a folder whose save was not interrupted.
    const bool stalls = ordeal.interruption && evidence.end == Evidence::End::kTimeout;
    verdict = stalls ? Verdict::Of(StallOf(evidence)) : JudgeEnding(evidence);
  }
  verdict.finding.ordeal = std::move(ordeal);
  return verdict;
}

Verdict TrainerRuns::Judge(const Leg& leg, const Evidence& evidence, Ordeal ordeal) const {
  Verdict verdict = JudgeCourse(leg, evidence, std::move(ordeal));
  const bool misloaded = verdict.outcome == Verdict::Outcome::kMisdeclared ||
                         (verdict.found() && verdict.finding.code == Code::kWrongStep);
  std::optional<Finding> departure = misloaded ? std::nullopt : FindDeparture(evidence);
  if (!departure) return verdict;
  const int step = departure->ordeal.value().step;
  Ordeal& story = departure->ordeal.emplace(verdict.finding.ordeal.value());
  story.step = step;
  departure->step = leg.loads.empty() ? "save" : "resume";
  if (leg.loads.empty()) {
    departure->code = Code::kSaveChangesRun;
    for (const int save : leg.saves) story.saved_at = save < step ? save : story.saved_at;
  }
  return Verdict::Of(*std::move(departure));
}

Verdict TrainerRuns::JudgeRepeat() {
  // Two runs can agree by chance where only a little is left to it.
  constexpr int kRepeats = 2;
  for (int i = 0; i < kRepeats; ++i) {
    const auto [repeat, is_new] = lab_.shared_runs->try_emplace(
        fmt::format("repeat {} {} {}", i, case_.world, Dump(case_.model.params)));
    if (is_new) repeat->second = RunStraight(case_.world, steps(), {}, i);
    const std::optional<Finding> departure = FindDeparture(repeat->second);
    if (!departure) continue;
    const auto& change = std::get<Changed>(departure->details.front());
    return Verdict::Of(
        Verdict::Outcome::kInconclusive,
        fmt::format("two straight runs differ, so no resume can be held to one\n"
                    "at step {}, in {}, {} {}\n"
                    "seed every generator in the trainer's function (torch.manual_seed, "
                    "numpy.random.seed, random.seed, and any of its own), iterate over no set of "
                    "names, return no clock from "
                    "step(), and on a GPU call torch.use_deterministic_algorithms(True)",
                    departure->ordeal.value().step, change.key, Who({change.rank}),
                    DescribeDeparture(change, "the other run")));
  }
  return {};
}

Attempt TrainerRuns::Conclude(Verdict verdict) {
  if (verdict.found() && verdict.finding.ordeal.value().step > 0) {
    if (Verdict repeat = JudgeRepeat(); !repeat.agrees()) verdict = std::move(repeat);
  }
  // Of a model's description, a repro script needs only how to spell the parameters.
  auto model = std::make_shared<Inventory>();
  if (const Report* built = straight_.ranks.front().Find("trainer")) model->live = *built;
  return {.verdict = std::move(verdict),
          .model = std::move(model),
          .stages = {Evidence(), last_},
          .spread = MeasureSpread(Sightings(straight_, StepReport(1))),
          .course = course_};
}

}  // namespace shardcheck
