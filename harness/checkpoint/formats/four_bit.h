#pragma once

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/checkpoint/formats/torch_tensor.h"

namespace shardcheck {

// Both give the bits that the library's own dequantisation gives, computed as they are read.
// Both throw BadInput if the parts do not fit each other.

// Requires an NF4Tensor.
DenseTensor DequantizeTorchao(const TorchFile& file, const TensorCall& call);

// Replaces the entries of each 4-bit bitsandbytes weight, NF4 or FP4, with one.
void DequantizeBitsAndBytes(Checkpoint& checkpoint);

}  // namespace shardcheck
