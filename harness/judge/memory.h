#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "harness/judge/verdict.h"
#include "harness/protocol/evidence.h"
#include "harness/protocol/executor.h"

namespace shardcheck {

struct StepMemory {
  std::string step;
  // One for each rank of the world.
  std::vector<RankMemory> ranks;

  int64_t peak() const;
};

// Has ranks count memory in the steps that load or save. Those that do so through files count only
// if they are the subject's own: how the others use their files is not the subject's choice.
void CountMemory(Steps& steps);

// What those steps reported, where every rank got that far.
std::vector<StepMemory> MeasureMemory(const Evidence& evidence);

// Finds the first step in which a rank exceeds its budget. `model` is the plain model.
Verdict JudgeMemory(const Evidence& evidence, const Report& model);

}  // namespace shardcheck
