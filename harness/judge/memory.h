#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "harness/judge/verdict.h"
#include "harness/protocol/evidence.h"
#include "harness/protocol/executor.h"

namespace shardcheck {

// The bytes of tensors that one rank had on its device during one step.
struct RankMemory {
  int64_t peak = 0;
  // Its own part of the model, before the step or after it, whichever is more.
  int64_t shards = 0;
  // The largest single allocation.
  int64_t largest = 0;
  // What the subject allows beyond `shards`.
  std::optional<int64_t> budget;

  int64_t extra() const { return std::max<int64_t>(0, peak - shards); }
};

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

// "512 B", "1.5 KiB", "237.4 MiB".
std::string DescribeBytes(int64_t bytes);

}  // namespace shardcheck
