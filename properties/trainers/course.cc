#include "properties/trainers/course.h"

#include <algorithm>

namespace shardcheck {
namespace {

// Enough for a trainer that keeps its last ten checkpoints to remove one.
constexpr int kEarlierSavesMax = 12;
constexpr int kFewSaves = 3;

Names After(const std::string& first, Names values) {
  values.insert(values.begin(), first);
  return values;
}

Option InTurn(const char* name, Names values, bool always_named) {
  return {.name = name,
          .values = std::move(values),
          .even = true,
          .in_turn = true,
          .always_named = always_named};
}

const Option& StopOption() {
  static const Option option = InTurn("stop", Spelled(StepsFrom(1, kTrainerStepsMax - 1)), true);
  return option;
}

// A second stop comes so many steps after the first, or else as late as it can.
const Option& SecondStopOption() {
  static const Option option = {
      .name = "second_stop_after", .values = {"never", "1", "3"}, .even = true};
  return option;
}

const Option& SavesOption() {
  static const Option option = InTurn("saves", {"at_stops", "every_step"}, false);
  return option;
}

const Option& ResumedWorldOption() {
  static const Option option = {.name = "resumed_world",
                                .values = After("same", Spelled(StepsFrom(1, kWorldMax))),
                                .even = true,
                                .in_turn = true,
                                .same_as = [](const Case& c) { return std::to_string(c.world); }};
  return option;
}

const Option& InterruptionOption() {
  static const Option option = InTurn("interruption", MisfortuneNames(), true);
  return option;
}

const Option& EarlierSavesOption() {
  static const Option option =
      InTurn("earlier_saves", Spelled(StepsFrom(1, kEarlierSavesMax)), true);
  return option;
}

int NumberIn(const Option& option, const Case& test_case) {
  return std::stoi(option.In(test_case));
}

// The option without its values above `most`.
Option UpTo(const Option& option, int most) {
  Option fewer = option;
  fewer.values.resize(std::clamp<int64_t>(most, 1, std::ssize(option.values)));
  return fewer;
}

}  // namespace

PropertyOptions ResumeOptions(const Subject& subject, const std::vector<int>& worlds) {
  Option other_world = ResumedWorldOption();
  if (!subject.is_trainer()) return {StopOption(), SavesOption(), other_world, SecondStopOption()};
  other_world.values = After("same", subject.reshards ? Spelled(worlds) : Names());
  return {UpTo(StopOption(), subject.steps - 1), SavesOption(), other_world,
          SecondStopOption().When(
              [&subject](const Case& c) { return NumberIn(StopOption(), c) + 1 < subject.steps; })};
}

PropertyOptions PreemptionOptions(const Subject& subject, const std::vector<int>& /*worlds*/) {
  if (!subject.is_trainer()) return {InterruptionOption(), EarlierSavesOption()};
  Option earlier = UpTo(EarlierSavesOption(), subject.steps - 2);
  if (earlier.values.size() > kFewSaves)
    earlier.values.erase(earlier.values.begin() + kFewSaves, earlier.values.end() - 1);
  return {InterruptionOption(), earlier};
}

std::optional<std::string> WhyNoCourse(const Subject& subject, const Case& test_case) {
  const int last_save = test_case.property == "resume"
                            ? NumberIn(StopOption(), test_case)
                            : NumberIn(EarlierSavesOption(), test_case) + 1;
  if (last_save < subject.steps) return std::nullopt;
  return fmt::format("the case needs steps={} or more", last_save + 1);
}

Leg SavingThroughout(const Subject& subject, const Case& test_case) {
  return {
      .world = test_case.world, .until = subject.steps, .saves = StepsFrom(1, subject.steps - 1)};
}

int ResumedWorld(const Case& test_case) {
  return ResumedWorldOption().IsOn(test_case) ? NumberIn(ResumedWorldOption(), test_case)
                                              : test_case.world;
}

std::vector<Leg> ResumeCourse(const Subject& subject, const Case& test_case) {
  std::vector<int> stops = {NumberIn(StopOption(), test_case)};
  if (SecondStopOption().IsOn(test_case) && stops[0] + 1 < subject.steps)
    stops.push_back(
        std::min(stops[0] + NumberIn(SecondStopOption(), test_case), subject.steps - 1));
  std::vector<Leg> legs = {{.world = test_case.world}};
  int from = 0;
  for (const int stop : stops) {
    legs.back().until = stop;
    legs.back().saves = StepsFrom(SavesOption().IsOn(test_case) ? from + 1 : stop, stop);
    legs.push_back({.world = test_case.world, .loads = {stop}, .until = subject.steps});
    from = stop;
  }
  return legs;
}

std::vector<Leg> PreemptionCourse(const Subject& subject, const Case& test_case) {
  const int stop = NumberIn(EarlierSavesOption(), test_case) + 1;
  // Whoever comes back from the older step saves the newer one again, among what was left of it.
  return {{.world = test_case.world, .until = stop, .saves = StepsFrom(1, stop)},
          {.world = test_case.world,
           .loads = {stop - 1, stop},
           .until = subject.steps,
           .saves = {stop}}};
}

Misfortune MisfortuneOf(const Case& test_case) {
  const Names& names = MisfortuneNames();
  return static_cast<Misfortune>(std::ranges::find(names, InterruptionOption().In(test_case)) -
                                 names.begin());
}

}  // namespace shardcheck
