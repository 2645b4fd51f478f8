#pragma once

// Each Blame function sets the end, the ranks at fault and the message of an outcome whose
// `ranks` are complete.

#include <vector>

#include "harness/libtorch/world/exchange.h"
#include "shardcheck/outcome.h"

namespace shardcheck::internal {

// A rank's call that lacks an answer, and the ranks that owe it one.
struct Stall {
  // Null for a rank that has no such call.
  const LedgerEntry* call = nullptr;
  std::vector<int> absent;
};

// Peers of a dead process raise errors of their own, so dropped ranks outrank those that raised.
// Returns false, and changes nothing, if there are neither.
bool BlameFailure(WorldOutcome& outcome);

// The smaller side is at fault, and both are in a tie.
void BlameMismatch(const Meeting& meeting, WorldOutcome& outcome);

// Ranks that finished without making a call are at fault, or else those that wait in a circle.
// `stalls` has an entry for each rank.
void BlameDeadlock(const std::vector<Stall>& stalls, WorldOutcome& outcome);

// The ranks that are still running are at fault, or else as for a deadlock.
void BlameTimeout(const std::vector<Stall>& stalls, WorldOutcome& outcome);

// The stall that the ledgers alone show for the last call of `rank`. It points into `ranks`.
Stall StallInLedgers(const std::vector<RankOutcome>& ranks, int rank);

}  // namespace shardcheck::internal
