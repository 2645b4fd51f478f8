#include "shardcheck/nf4.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <array>

#include "harness/core/tensor/tensor.h"
#include "harness/libtorch/reference/require.h"
#include "shardcheck/sharding.h"

namespace shardcheck {
namespace {

constexpr std::array kNf4Levels = {-1.0,    -0.6962, -0.5251, -0.3949, -0.2844, -0.1848,
                                   -0.0911, 0.0,     0.0796,  0.1609,  0.2461,  0.3379,
                                   0.4407,  0.5626,  0.7230,  1.0};
constexpr int64_t kNf4LevelCount = kNf4Levels.size();

void CheckNf4Shape(const Shape& shape, const Nf4Blocks& blocks) {
  Require(blocks.block_size > 0 && blocks.block_size % 2 == 0 && blocks.scaler_block_size > 0,
          "NF4 needs a positive, even block size and a positive scaler block size, not ",
          blocks.block_size, " and ", blocks.scaler_block_size);
  Require((shape.size() == 1 || shape.size() == 2) && ByteCount(DType::kUInt8, shape),
          "NF4 holds a vector or a matrix, not shape ", Describe(shape));
  const int64_t count = ElementCount(shape);
  Require(count > 0 && count % blocks.block_size == 0 &&
              count / blocks.block_size % blocks.scaler_block_size == 0,
          "NF4 needs a positive multiple of ", blocks.block_size, " * ", blocks.scaler_block_size,
          " elements, but shape ", Describe(shape), " has ", count);
}

void CheckNf4(const Nf4Tensor& tensor) {
  CheckNf4Shape(tensor.shape, tensor.blocks);
  const auto check = [](const char* name, const at::Tensor& inner, at::ScalarType dtype,
                        const Shape& shape) {
    RequireValues(inner, name);
    Require(inner.scalar_type() == dtype && inner.sizes() == shape, name, " must be ", dtype,
            " of shape ", Describe(shape), ", not ", inner.scalar_type(), " of shape ",
            inner.sizes());
  };
  RequireValues(tensor.nf4, "nf4");
  const at::ScalarType dtype = tensor.nf4.scalar_type();
  const int64_t count = ElementCount(tensor.shape);
  const int64_t scalers = count / tensor.blocks.block_size;
  check("quantized_data", tensor.quantized_data, at::kByte, {count / 2});
  check("quantized_scalers", tensor.quantized_scalers, at::kChar, {scalers});
  check("quantization_factor", tensor.quantization_factor, dtype,
        {scalers / tensor.blocks.scaler_block_size});
  check("scaler_mean", tensor.scaler_mean, dtype, {});
  check("nf4", tensor.nf4, dtype, {kNf4LevelCount});
}

// A tie goes to the lower level. So does the NaN that a block of zeros gives.
at::Tensor NearestLevels(const at::Tensor& values, const at::Tensor& levels) {
  at::Tensor nearest = at::zeros(values.sizes(), at::kByte);
  at::Tensor least = (values - levels[0]).abs();
  for (int64_t level = 1; level < kNf4LevelCount; ++level) {
    const at::Tensor distance = (values - levels[level]).abs();
    nearest.masked_fill_(distance < least, level);
    least = least.minimum(distance);
  }
  return nearest;
}

}  // namespace

Nf4Tensor QuantizeNf4(const at::Tensor& weight, const Nf4Blocks& blocks) {
  RequireValues(weight, "the weight");
  Require(weight.is_floating_point() && weight.element_size() > 1,
          "NF4 quantises floating-point weights of 16 bits or more, not ", weight.scalar_type());
  CheckNf4Shape(weight.sizes().vec(), blocks);
  const at::Tensor levels = at::tensor(at::ArrayRef<double>(kNf4Levels)).to(weight.scalar_type());
  const at::Tensor by_block = weight.detach().cpu().reshape({-1, blocks.block_size});
  const at::Tensor scalers = by_block.abs().amax(1);
  const at::Tensor pairs = NearestLevels(by_block / scalers.unsqueeze(1), levels).view({-1, 2});

  const at::Tensor mean = scalers.mean();
  const at::Tensor centred = (scalers - mean).view({-1, blocks.scaler_block_size});
  const at::Tensor factor = centred.abs().amax(1).reciprocal() * 128;
  // Scalers that all equal the mean have an infinite factor, and 0 times that is NaN.
  const at::Tensor steps = (centred * factor.unsqueeze(1)).round().clamp(-128, 127).nan_to_num(0);

  const c10::Device device = weight.device();
  return {weight.sizes().vec(),
          blocks,
          (pairs.select(1, 0) * kNf4LevelCount + pairs.select(1, 1)).to(device),
          steps.flatten().to(at::kChar).to(device),
          factor.to(device),
          mean.to(device),
          levels.to(device)};
}

at::Tensor DequantizeNf4(const Nf4Tensor& tensor) {
  CheckNf4(tensor);
  const at::Tensor packed = tensor.quantized_data.cpu().to(at::kLong);
  const at::Tensor indices =
      at::stack({packed.div(kNf4LevelCount, "floor"), packed.remainder(kNf4LevelCount)}, 1);
  const at::Tensor levels = tensor.nf4.cpu().index_select(0, indices.flatten());
  const at::Tensor steps =
      tensor.quantized_scalers.cpu().reshape({-1, tensor.blocks.scaler_block_size});
  const at::Tensor scalers =
      steps / tensor.quantization_factor.cpu().unsqueeze(1) + tensor.scaler_mean.cpu();
  const at::Tensor weight = levels.view({-1, tensor.blocks.block_size}) * scalers.reshape({-1, 1});
  return weight.view(tensor.shape).to(tensor.quantized_data.device());
}

Nf4Tensor ShardNf4(const Nf4Tensor& whole, int rank, int world) {
  CheckNf4(whole);
  Require(rank >= 0 && rank < world, "a world of ", world, " has no rank ", rank);
  const int64_t factors = whole.quantization_factor.numel();
  Require(whole.shape[0] % world == 0 && factors % world == 0,
          "NF4 shards evenly or not at all: ", world, " ranks must divide the rows (",
          whole.shape[0], ") and the scaler blocks (", factors, ")");
  Shape shape = whole.shape;
  shape[0] /= world;
  const auto own = [&](const at::Tensor& inner) { return inner.chunk(world)[rank].clone(); };
  return {shape,
          whole.blocks,
          own(whole.quantized_data),
          own(whole.quantized_scalers),
          own(whole.quantization_factor),
          whole.scaler_mean.clone(),
          whole.nf4.clone()};
}

Nf4Tensor GatherNf4(const Context& context, const Nf4Tensor& shard) {
  CheckNf4(shard);
  const OnMesh in_rank_order = Sharding{{context.world}, {Shard{0}}}.AtRank(context.rank);
  const auto sharded = [&](const at::Tensor& inner) {
    return LocalTensor{inner, {inner.numel() * context.world}, in_rank_order};
  };
  const auto replicated = [](const at::Tensor& inner) {
    return LocalTensor{inner, inner.sizes().vec(), Whole{}};
  };
  const StateDict whole =
      Gather(context, LocalStateDict{{"shape", replicated(at::tensor(shard.shape))},
                                     {"quantized_data", sharded(shard.quantized_data)},
                                     {"quantized_scalers", sharded(shard.quantized_scalers)},
                                     {"quantization_factor", sharded(shard.quantization_factor)},
                                     {"scaler_mean", replicated(shard.scaler_mean)},
                                     {"nf4", replicated(shard.nf4)}});
  Shape shape = shard.shape;
  shape[0] *= context.world;
  return {shape,
          shard.blocks,
          whole.at("quantized_data"),
          whole.at("quantized_scalers"),
          whole.at("quantization_factor"),
          whole.at("scaler_mean"),
          whole.at("nf4")};
}

}  // namespace shardcheck
