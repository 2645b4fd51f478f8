#pragma once

#include <vector>

#include "harness/search/result.h"

namespace shardcheck {

// Runs the failed case again with a control: a plain model of the same tree, under the same
// wrappers, through the PyTorch route that the case took. The fault is PyTorch's only if the
// control fails in the same way on the same keys.
Blame Attribute(Trial& trial, const Case& test_case, const Attempt& attempt);

struct KnownMatch {
  const KnownBug* bug;
  const Symptom* symptom;
};

// The known bug that the failed case shows. A symptom alone is not enough, since a user's own bug
// can look the same: the control must show it too.
std::optional<KnownMatch> MatchKnownBug(Trial& trial, const std::vector<KnownBug>& bugs,
                                        const Case& test_case, const Attempt& attempt);

}  // namespace shardcheck
