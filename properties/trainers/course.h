// Where the cases of a trainer save, stop and resume.
#pragma once

#include "properties/trainers/runs.h"

namespace shardcheck {

PropertyOptions ResumeOptions(const Subject& subject, const std::vector<int>& worlds);
PropertyOptions PreemptionOptions(const Subject& subject, const std::vector<int>& worlds);

// Why the trainer's run is too short for a saved case, if it has become so.
std::optional<std::string> WhyNoCourse(const Subject& subject, const Case& test_case);

// A run that saves after every step but its last, and never stops.
Leg SavingThroughout(const Subject& subject, const Case& test_case);

// The legs of a case of `resume`, in order, on its own world.
std::vector<Leg> ResumeCourse(const Subject& subject, const Case& test_case);
// The world that resumes from its first leg too, if that is another.
int ResumedWorld(const Case& test_case);

// Of a case of `preemption`: the leg whose last save is interrupted, and the one that recovers.
std::vector<Leg> PreemptionCourse(const Subject& subject, const Case& test_case);
Misfortune MisfortuneOf(const Case& test_case);

}  // namespace shardcheck
