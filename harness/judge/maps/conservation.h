// Whether a load loses nothing of its checkpoint, and leaves nothing of its destination unwritten.
#pragma once

#include <functional>

#include "harness/judge/maps/fault.h"

namespace shardcheck {

struct Allowances {
  // Globs: the source's keys that may reach no rank, and the destination's that may stay unwritten.
  Names drops;
  Names keeps;
  // A key that one of them matches may lose precision.
  std::vector<ToleranceRule> tolerances;
  // Whether the load made the destination, so that it could not be poisoned.
  bool unpoisoned = false;
  // Whether the tensor `key` is partly padding at other sizes. One case cannot tell a shard that is
  // all padding from a replica that was forgotten. May be null.
  std::function<bool(const std::string& key)> is_padded_at_other_sizes;
};

// Whether some rank holds the tensor `key`, or one that differs by a number, partly as padding.
bool HasPadding(const TraceMap& map, const std::string& key);

std::optional<Finding> FindLost(const TraceMap& map, const Names& drops);

// Also finds what is unwritten or rounded, and notes what it cannot follow.
Verdict JudgeConservation(const TraceMap& map, const Allowances& allowed);

}  // namespace shardcheck
