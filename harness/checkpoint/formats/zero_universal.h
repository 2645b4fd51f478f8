#pragma once

#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"

namespace shardcheck {

// Reads what ds_to_universal.py wrote: the `*_model_states.pt` files, in rank order, and the folder
// `zero` beside them. The keys are those of the ZeRO step that it was made from.
Checkpoint ReadZeroUniversal(const std::vector<fs::path>& model_files, const ReadOptions& options);

}  // namespace shardcheck
