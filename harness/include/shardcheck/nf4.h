#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "shardcheck/context.h"
#include "shardcheck/placement.h"

// torchao's NF4 format. Arithmetic is in the weight's dtype and on the CPU, so that results are the
// same for every device; they are returned on the input's. Bad arguments throw
// std::invalid_argument.

namespace shardcheck {

struct Nf4Blocks {
  // The elements that share a scaler. Even.
  int64_t block_size = 64;
  // The scalers that share a factor.
  int64_t scaler_block_size = 256;
  bool operator==(const Nf4Blocks&) const = default;
};

// The tensors have the names of NF4Tensor's. The last three have the weight's dtype.
struct Nf4Tensor {
  Shape shape;
  Nf4Blocks blocks;
  // uint8: two indices into `nf4` in each, the earlier element in the high half.
  at::Tensor quantized_data;
  // int8: one for each block.
  at::Tensor quantized_scalers;
  // One for each block of scalers.
  at::Tensor quantization_factor;
  // A scalar. A shard keeps that of the whole weight.
  at::Tensor scaler_mean;
  // The 16 levels.
  at::Tensor nf4;
};

// Requires a floating-point vector or matrix that fills a whole number of scaler blocks.
Nf4Tensor QuantizeNf4(const at::Tensor& weight, const Nf4Blocks& blocks = {});

at::Tensor DequantizeNf4(const Nf4Tensor& tensor);

// The rows of `rank`. This is not what quantising those rows alone gives. Requires that `world`
// divides both the rows and the scaler blocks.
Nf4Tensor ShardNf4(const Nf4Tensor& whole, int rank, int world);

// Undoes ShardNf4. All ranks call it. Refuses shards whose scaler_mean differs.
Nf4Tensor GatherNf4(const Context& context, const Nf4Tensor& shard);

}  // namespace shardcheck
