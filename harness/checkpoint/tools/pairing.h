#pragma once

#include <vector>

#include "harness/checkpoint/tools/result.h"
#include "harness/checkpoint/tools/twins.h"

namespace shardcheck {

struct EntryPair {
  const Entry* expected;
  const Entry* actual;
};

// Pairs entries by key, in the expected order. Keys that only one side has become findings, or are
// listed as left out where the other side could not have them. Keys that differ by a wrapper's name
// or a prefix are a finding too, but are paired, so that their values are still compared. With
// nowhere to report, it only pairs.
std::vector<EntryPair> PairEntries(const Checkpoint& expected, const Checkpoint& actual,
                                   TwinIndex& expected_twins, CheckpointResult* reported);

}  // namespace shardcheck
