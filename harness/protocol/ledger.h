#pragma once

#include <optional>
#include <vector>

#include "harness/protocol/evidence.h"

namespace shardcheck {

// A call that cannot complete with the calls made so far. Members of a group must make the same
// collectives in the same order, and each send needs a receive.
struct Unmatched {
  const Call* call;
  // The members that have not made a call in its place.
  std::vector<int> absent;
  // The members that made a different one.
  std::vector<std::pair<int, const Call*>> different;
};

// The call that `rank` may be stuck in. The result points into `ranks`.
std::optional<Unmatched> FindUnmatched(const std::vector<RankRecord>& ranks, int rank);

}  // namespace shardcheck
