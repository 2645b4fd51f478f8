#pragma once

#include <optional>
#include <vector>

#include "harness/checkpoint/tools/result.h"

namespace shardcheck {

// With none of these, bits must be equal. Integers must be in any case, unless a rule says
// otherwise.
struct DiffOptions {
  // Allows what torch.testing.assert_close does for the coarser dtype.
  bool close = false;
  // Each replaces its part of that, or of zero.
  std::optional<double> rtol;
  std::optional<double> atol;
  // The first rule that matches a key comes before all of the above.
  std::vector<ToleranceRule> rules;
  // Whether tensors of different dtypes may agree.
  bool ignore_dtype = false;
  // This runner's share, from 1. The first also reports on the keys. With no count, there is only
  // one runner, and its result is not for merging.
  int share = 1;
  std::optional<int> share_count;
};

// Compares every key, and explains what it can prove. Throws BadInput if a file is damaged.
void Diff(const Checkpoint& expected, const Checkpoint& actual, const DiffOptions& options,
          const OnProgress& progress, CheckpointResult& result);

}  // namespace shardcheck
