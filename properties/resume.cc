// resume: a trainer that saves, stops and is resumed in new processes goes on exactly as one that
// never stopped.

#include <algorithm>

#include "properties/property.h"
#include "properties/trainers/course.h"
#include "properties/trainers/explain.h"
#include "properties/trainers/other_world.h"

namespace shardcheck {
namespace {

Verdict JudgeLegs(TrainerRuns& runs, const std::vector<Leg>& legs) {
  runs.Clear();
  Verdict verdict;
  for (const Leg& leg : legs) {
    verdict = runs.Judge(leg, runs.Run(leg), verdict.finding.ordeal.value_or(Ordeal()));
    if (!verdict.agrees()) break;
  }
  return verdict;
}

Attempt CheckResume(const Lab& lab, const Case& test_case) {
  if (const auto reason = WhyNoCourse(lab.subject, test_case))
    return {Verdict::Of(Verdict::Outcome::kNotRun, *reason)};
  Case other = test_case;
  other.world = ResumedWorld(test_case);
  if (lab.admit(other) == nullptr)
    return {Verdict::Of(Verdict::Outcome::kNotRun, "the subject's where excludes the world size")};
  TrainerRuns runs(lab, test_case);
  Verdict verdict = runs.Begin();
  if (!verdict.agrees()) return runs.Conclude(verdict);

  const Leg saving = SavingThroughout(lab.subject, test_case);
  verdict = runs.Judge(saving, runs.RunShared(saving), {});
  const std::vector<Leg> course = ResumeCourse(lab.subject, test_case);
  if (verdict.agrees()) verdict = JudgeLegs(runs, course);
  if (verdict.agrees() && other.world != test_case.world) {
    verdict = JudgeLegs(runs, {course.front()});
    if (verdict.agrees()) verdict = JudgeOtherWorld(runs, other.world, course.front().until);
  }
  if (lab.subject.reshards && other.world == test_case.world)
    verdict.notes.insert("no other world size was tried; give --world at least two");
  if (runs.course().asynchronous && WhyNoWatch()) {
    verdict.notes.insert("an asynchronous save was not held back until the next step, since " +
                         WhyNoWatch().value());
  }
  Attempt attempt = runs.Conclude(verdict);
  std::optional<Ordeal>& ordeal = attempt.verdict.finding.ordeal;
  if (lab.explains && attempt.verdict.found() && ordeal.value().step > 0) {
    const int moment = ordeal->resumes.empty() ? ordeal->saved_at : ordeal->resumes.back();
    std::vector<Leg> legs = attempt.course.legs;
    // Later saves would do again what the first did.
    std::erase_if(legs.back().saves, [&](int save) { return save > moment; });
    ExplainDeparture(runs, legs, moment, *ordeal);
  }
  return attempt;
}

}  // namespace

Property ResumeProperty() {
  return {.name = "resume",
          .needs = "a trainer",
          .options = ResumeOptions,
          .check_trainer = CheckResume,
          // Enough for every stop of a short run.
          .cases = [](const Subject& subject) { return std::clamp(subject.steps - 1, 12, 24); }};
}

}  // namespace shardcheck
