#include "shardcheck/nf4.h"

#include "harness/libtorch/reference/test_support.h"

namespace shardcheck {
namespace {

using Nf4Sharder = std::function<Nf4Tensor(const at::Tensor&, const Nf4Blocks&, int, int)>;

Nf4Blocks GoldenBlocks(const GoldenCase& golden) {
  const auto sizes = golden.Fact<Shape>("blocks");
  return {sizes.at(0), sizes.at(1)};
}

StateDict Nf4State(const Nf4Tensor& tensor) {
  return {{"quantized_data", tensor.quantized_data},
          {"quantized_scalers", tensor.quantized_scalers},
          {"quantization_factor", tensor.quantization_factor},
          {"scaler_mean", tensor.scaler_mean},
          {"nf4", tensor.nf4},
          {"dequantized", DequantizeNf4(tensor)}};
}

StateDict GoldenNf4Shard(const GoldenCase& golden, int rank) {
  return Under(golden.tensors, "rank" + std::to_string(rank));
}

std::vector<std::string> QuantizeDisagreements(
    const std::function<Nf4Tensor(const at::Tensor&, const Nf4Blocks&)>& quantize) {
  Disagreements disagreements;
  for (const GoldenCase& golden : GoldenCases("nf4")) {
    disagreements.Compare(golden, Under(golden.tensors, "whole"),
                          Nf4State(quantize(golden.Tensor("input"), GoldenBlocks(golden))));
  }
  return disagreements.found();
}

std::vector<std::string> ShardNf4Disagreements(const Nf4Sharder& shard) {
  Disagreements disagreements;
  for (const GoldenCase& golden : GoldenCases("nf4")) {
    const int world = golden.Fact<int>("world");
    for (int rank = 0; rank < world; ++rank) {
      const Nf4Tensor own = shard(golden.Tensor("input"), GoldenBlocks(golden), rank, world);
      disagreements.Compare(golden, GoldenNf4Shard(golden, rank), Nf4State(own));
    }
  }
  return disagreements.found();
}

TEST(Nf4, QuantizesAndDequantizesAsTorchaoBitForBit) {
  EXPECT_THAT(QuantizeDisagreements(QuantizeNf4), IsEmpty());
}

TEST(Nf4, GoldensCatchExchangedNibbles) {
  const auto exchanged = [](const at::Tensor& weight, const Nf4Blocks& blocks) {
    Nf4Tensor tensor = QuantizeNf4(weight, blocks);
    tensor.quantized_data = tensor.quantized_data * 16 + tensor.quantized_data.div(16, "floor");
    return tensor;
  };
  EXPECT_THAT(QuantizeDisagreements(exchanged),
              Contains(AllOf(StartsWith("default-blocks"), HasSubstr("'quantized_data'"))));
}

TEST(Nf4, ShardsAsTorchao) {
  const auto shard = [](const at::Tensor& weight, const Nf4Blocks& blocks, int rank, int world) {
    return ShardNf4(QuantizeNf4(weight, blocks), rank, world);
  };
  EXPECT_THAT(ShardNf4Disagreements(shard), IsEmpty());
}

TEST(Nf4, GoldensCatchShardsThatWereQuantizedSeparately) {
  const auto alone = [](const at::Tensor& weight, const Nf4Blocks& blocks, int rank, int world) {
    return QuantizeNf4(weight.chunk(world)[rank], blocks);
  };
  EXPECT_THAT(ShardNf4Disagreements(alone),
              AllOf(Contains(AllOf(StartsWith("w2 "), HasSubstr("'scaler_mean'"))),
                    Not(Contains(StartsWith("w1 ")))));
}

TEST(Nf4, RefusesWhatDoesNotFillItsBlocks) {
  EXPECT_REFUSED(QuantizeNf4(Counting({64, 64})), "multiple of 64 * 256 elements");
  EXPECT_REFUSED(QuantizeNf4(Counting({0})), "shape [0] has 0");
  EXPECT_REFUSED(QuantizeNf4(Counting({2, 2, 2}), {2, 2}), "a vector or a matrix");
  EXPECT_REFUSED(QuantizeNf4(Counting({6}), {3, 2}), "even block size");
  EXPECT_REFUSED(QuantizeNf4(Counting({8}).to(at::kInt), {2, 2}), "floating-point");
}

TEST(Nf4, RefusesUnevenShardsAndDamagedTensors) {
  Nf4Tensor tensor = QuantizeNf4(Counting({6, 8}), {4, 3});
  EXPECT_REFUSED(ShardNf4(tensor, 0, 4), "4 ranks must divide the rows (6)");
  EXPECT_REFUSED(ShardNf4(tensor, 0, 3), "and the scaler blocks (4)");
  EXPECT_REFUSED(ShardNf4(tensor, 2, 2), "has no rank 2");
  tensor.quantized_scalers = tensor.quantized_scalers.slice(0, 1);
  EXPECT_REFUSED(DequantizeNf4(tensor), "quantized_scalers must be Char of shape [12]");
}

TEST(GatherNf4, GivesTheWeightThatWasQuantizedWhole) {
  ASSERT_THAT(GoldenCases("nf4"), Not(IsEmpty()));
  OnRanks([](const Context& context) {
    for (const GoldenCase* golden : GoldenCasesWith("nf4", "world", context.world)) {
      SCOPED_TRACE(golden->name);
      const at::Tensor weight = golden->Tensor("input").to(context.device);
      const Nf4Tensor shard =
          ShardNf4(QuantizeNf4(weight, GoldenBlocks(*golden)), context.rank, context.world);
      EXPECT_THAT(Nf4State(shard), StateEq(GoldenNf4Shard(*golden, context.rank)));
      const StateDict gathered = Nf4State(GatherNf4(context, shard));
      EXPECT_THAT(gathered, StateEq(Under(golden->tensors, "whole")));
      for (const auto& [key, tensor] : gathered) EXPECT_EQ(tensor.device(), weight.device()) << key;
    }
    if (context.world == 1) return;
    const at::Tensor own_rows = (Counting({2, 4}) + context.rank).to(context.device);
    EXPECT_REFUSED(GatherNf4(context, QuantizeNf4(own_rows, {4, 2})),
                   "'scaler_mean': replicas differ");
  });
}

}  // namespace
}  // namespace shardcheck
