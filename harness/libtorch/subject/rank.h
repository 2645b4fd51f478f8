#pragma once

#include "harness/libtorch/subject/wire.h"

namespace shardcheck::internal {

// Does what the driver asks, as a real rank or as the host of simulated ones, until the driver goes
// or kills this process.
void ServeAsRank(Wire& wire);

// Loads LibTorch's CUDA half if this machine has a CUDA driver, without starting CUDA. Forks then
// need not each load it.
void PreloadCuda();

}  // namespace shardcheck::internal
