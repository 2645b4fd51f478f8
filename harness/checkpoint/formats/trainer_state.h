#pragma once

#include <string_view>

#include "harness/checkpoint/formats/checkpoint.h"

namespace shardcheck {

// Tells weights from what a trainer saves beside them: the state of optimizers, schedulers,
// generators and data loaders, and an evaluation's results. A tensor is a weight unless its key, or
// its file's name together with its dtype, says otherwise.

// `name` is that of the file or folder that was read.
bool HoldsWeights(const Checkpoint& checkpoint, std::string_view name);

// The same for one rank's file of an optimizer, by its keys alone. Throws BadInput.
bool OptimizerFileHoldsWeights(const fs::path& path);

}  // namespace shardcheck
