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
};

}  // namespace shardcheck
