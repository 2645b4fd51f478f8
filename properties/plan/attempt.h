#pragma once

#include <functional>
#include <memory>

#include "harness/judge/memory.h"
#include "harness/judge/spread.h"
#include "harness/judge/tensors.h"
#include "harness/trace/map.h"
#include "properties/plan/plan.h"

namespace shardcheck {

// How a map was found.
enum class Traced : uint8_t { kMapping, kShard, kLoad, kFiles };

// The life of one world of a trainer: it may load, and then it steps and saves.
struct Leg {
  int world = 1;
  // The steps that its load may return, oldest first. Empty if it does not load.
  std::vector<int> loads;
  // Its last step. After an asynchronous save there, it makes one more.
  int until = 0;
  // The steps after which it saves.
  std::vector<int> saves;
  // What else is done once it has made so many steps, after its save or its load.
  std::map<int, Steps> also;
};

// The legs that a trainer's folder has seen.
struct Course {
  std::vector<Leg> legs;
  // The length of the straight run.
  int steps = 0;
  // Whether any save has returned something with a result.
  bool asynchronous = false;
};

// One run of one case.
struct Attempt {
  Verdict verdict;
  Plan plan;
  // What the plan was made for. Null if there is no plan.
  std::shared_ptr<const Inventory> model;
  // What each of the plan's stages did, as far as they ran.
  std::vector<Evidence> stages;
  // The position of the check that gave the verdict, if one did, and what it allowed.
  std::optional<size_t> failed_check;
  Tolerances tolerances;
  Spread spread;
  // Empty unless it was counted.
  std::vector<StepMemory> memory;
  // Whether its source spans the dtypes' ranges.
  bool wide = false;
  // Whether it does, and some results are computed, so that only tame values can check them.
  bool left_unjudged = false;
  // The runs of the case's `after`.
  std::vector<Attempt> earlier;
  // The map that the verdict is about, if it is about one.
  std::shared_ptr<const TraceMap> map;
  Traced traced = Traced::kMapping;
  // A cause that an experiment confirmed, if one was asked for.
  std::string cause;
  Course course;
  // How many interruptions of a save it recovered from.
  int interruptions = 0;
  // A copy of the folder that an interrupted save left, unless it was large.
  std::shared_ptr<const ScratchFolder> left;

  // One device's stage, and the last that ran after it. Each has no ranks if there is none.
  const Evidence& reference() const;
  const Evidence& sharded() const;

  // Whether the finding is that the subject's own code refused to go on, by raising or asserting.
  bool RefusedBySubject() const;
};

// For checks whose next steps depend on what the last ones showed, and so have no plan beforehand.
struct Lab {
  Evidence Perform(const Stage& stage, const State& source, bool anew = false) const {
    return executor.Perform(subject.name, stage.world, stage.steps, source, anew);
  }

  Executor& executor;
  const Subject& subject;
  const std::vector<ToleranceRule>& rules;
  // The plain model of a case. Null if the case cannot run.
  std::function<std::shared_ptr<const Inventory>(const Case&)> admit;
  // Whether a case begins in new processes.
  bool fresh = false;
  // Whether to look for the cause of a finding.
  bool explains = false;
  // A golden's map, which takes the place of every other judge.
  const TraceMap* recorded = nullptr;
  // Runs that several cases of a trainer have in common, by their world and steps.
  std::map<std::string, Evidence>* shared_runs = nullptr;
};

}  // namespace shardcheck
