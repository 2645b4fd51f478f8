#pragma once

#include "harness/judge/tensors.h"
#include "properties/plan/plan.h"

namespace shardcheck {

// The tolerance of each of `expected`'s tensors in a check. A user's rule comes first.
Tolerances CheckTolerances(const Check& check, const Report& expected, const State& source,
                           const std::vector<ToleranceRule>& rules);

// What a check is made on.
struct Grounds {
  const Setting& setting;
  const State& source;
  // What the stages of its two sides did.
  const Evidence& expected;
  const Evidence& actual;
  const Tolerances& tolerances;
  // Buffers that mixed precision may round at any time.
  const std::set<std::string>& narrowed;
  // Where the ranks wrote.
  const fs::path& folder;
};

Verdict JudgeCheck(const Check& check, const Grounds& grounds);

}  // namespace shardcheck
