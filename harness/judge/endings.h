#pragma once

#include "harness/judge/verdict.h"
#include "harness/protocol/evidence.h"

namespace shardcheck {

// Judges ranks that did not all finish: a finding that names those at fault, or, after a deadline
// that proves nothing, an inconclusive verdict that says where each rank stands.
Verdict JudgeEnding(const Evidence& evidence);

// For ranks that outlasted a deadline in steps that they are known to finish in time.
Finding StallOf(const Evidence& evidence);

// The verdict for a single device that did not finish: broken, or inconclusive if it was only slow.
Verdict JudgeSingleDevice(const Evidence& reference);

// Judges ranks that may refuse in `step`, if all of them do and none is left waiting.
Verdict JudgeUnanimity(const Evidence& sharded, const std::string& step);

// Judges the ranks when the single device refused. `declared` says whether the subject
// expects that.
Verdict JudgeRefusal(const Evidence& reference, const Evidence& sharded, bool declared);

}  // namespace shardcheck
