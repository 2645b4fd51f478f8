#include "harness/core/tensor/values.h"

#include <set>

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

// A saved case holds only its seed, so these may never change.
TEST(GenerateValues, AreTheSameInEveryRelease) {
  const auto first = [](DType dtype) { return ValuesOf(GenerateValues(7, "weight", dtype, {3})); };
  EXPECT_EQ(MixSeed(0, ""), 0xE220A8397B1DCDAF);  // SplitMix64's first output.
  EXPECT_EQ(first(DType::kBFloat16), (Values{-1.2421875, 0.189453125, 1.890625}));
  EXPECT_EQ(first(DType::kFloat32), (Values{0x1.12BC06p-1, 0x1.182E4Ep-2, -0x1.4C15C6p-2}));
  EXPECT_EQ(first(DType::kInt64), (Values{25624083, 16866135, 24921119}));
}

TEST(GenerateValues, DependOnSeedAndKeyButNotOnShape) {
  const Values values = ValuesOf(GenerateValues(1, "a", DType::kFloat32, {6}));
  EXPECT_EQ(ValuesOf(GenerateValues(1, "a", DType::kFloat32, {2, 3})), values);
  EXPECT_NE(ValuesOf(GenerateValues(2, "a", DType::kFloat32, {6})), values);
  EXPECT_NE(ValuesOf(GenerateValues(1, "b", DType::kFloat32, {6})), values);
}

TEST(GenerateValues, AreNeverPoisonAndFloatsStayInRange) {
  for (const DTypeInfo& info : AllDTypes()) {
    const Tensor tensor = GenerateValues(3, "w", info.dtype, {1024});
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const double size = std::abs(tensor.At(i).real());
      ASSERT_FALSE(IsReferencePoison(tensor, i) || IsRankPoison(tensor, i)) << info.name;
      ASSERT_TRUE(info.family != Family::kFloat || (size >= 0.125 && size < 2)) << info.name;
    }
  }
}

// bfloat16 has exactly 1,024 values in range, so any rounding would merge two of them.
TEST(GenerateValues, AThousandNeighboursAllDiffer) {
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32, DType::kInt32}) {
    const Values values = ValuesOf(GenerateValues(3, "w", dtype, {2048}));
    EXPECT_EQ(std::set(values.begin() + 1024, values.end()).size(), 1024U) << Info(dtype).name;
  }
}

TEST(GenerateValues, NoneSurvivesANarrowerType) {
  for (const auto& [wide, narrow] : {std::pair{DType::kFloat32, DType::kFloat16},
                                     {DType::kFloat64, DType::kFloat32},
                                     {DType::kInt64, DType::kFloat32}}) {
    const Tensor tensor = GenerateValues(3, "w", wide, {256});
    const Tensor narrowed = Cast(tensor, narrow);
    for (int64_t i = 0; i < tensor.size(); ++i)
      ASSERT_NE(tensor.At(i).real(), narrowed.At(i).real());
  }
}

TEST(Poison, IsRecognisedAfterRoundingToEightBits) {
  for (int rank = 0; rank < kPoisonPeriod; ++rank) {
    EXPECT_TRUE(IsRankPoison(VectorOf({1.0 * kRankPoison + rank}, DType::kFloat8E5M2), 0)) << rank;
  }
}

TEST(WideValues, SpanTheNormalRangeAndAreNeverPoison) {
  using testing::AllOf, testing::Ge, testing::Le;
  for (const DTypeInfo& info : AllDTypes()) {
    const Tensor tensor = GenerateWideValues(1, "w", info.dtype, {4096});
    std::set<double> sizes;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      sizes.insert(std::abs(tensor.At(i).real()));
      ASSERT_FALSE(IsRankPoison(tensor, i)) << info.name;
    }
    EXPECT_EQ(*sizes.begin(), 0) << info.name;
    if (info.family < Family::kFloat) continue;
    const int bias = (1 << (info.exponent_bits - 1)) - 1;
    EXPECT_THAT(std::log2(*std::next(sizes.begin())), AllOf(Ge(1 - bias), Le(-0.7 * bias)));
    EXPECT_THAT(std::log2(*sizes.rbegin()), AllOf(Ge(0.7 * bias), Le(bias - 1)));
  }
}

}  // namespace
}  // namespace shardcheck
