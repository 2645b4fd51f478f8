#pragma once

#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"

namespace shardcheck {

// Reads a DeepSpeed ZeRO step from its `*_model_states.pt` and `*_optim_states.pt` files, each in
// rank order. The state is what zero_to_fp32.py gives, and the frozen parameters that it drops;
// moments and counters are auxiliary.
Checkpoint ReadZero(const std::vector<fs::path>& model_files,
                    const std::vector<fs::path>& optimizer_files, const ReadOptions& options);

}  // namespace shardcheck
