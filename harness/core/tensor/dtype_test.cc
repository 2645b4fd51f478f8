#include "harness/core/tensor/dtype.h"

#include <cmath>

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

uint64_t BitsOf(double value, DType dtype) { return EncodeFloat(value, Info(dtype)); }

TEST(DType, NamesParseWithAndWithoutThePrefix) {
  for (const DTypeInfo& info : AllDTypes()) {
    EXPECT_EQ(Info(ParseDType(info.name).value()).name, info.name);
  }
  EXPECT_TRUE(ParseDType("torch.bfloat16") == DType::kBFloat16);
  EXPECT_FALSE(ParseDType("float"));
}

TEST(DType, EveryNarrowBitPatternRoundTrips) {
  for (const auto& [dtype, nans_expected] : {std::pair{DType::kFloat8E4M3, 2},
                                             {DType::kFloat8E5M2, 6},
                                             {DType::kFloat16, 2046},
                                             {DType::kBFloat16, 254}}) {
    int nans = 0;
    for (uint64_t bits = 0; bits >> (8 * Info(dtype).size_bytes) == 0; ++bits) {
      const double value = DecodeFloat(bits, Info(dtype));
      nans += std::isnan(value) ? 1 : 0;
      ASSERT_TRUE(std::isnan(value) || BitsOf(value, dtype) == bits)
          << Info(dtype).name << " " << bits;
    }
    EXPECT_EQ(nans, nans_expected);
  }
}

TEST(DType, LargestValuesAreTheStandardOnes) {
  EXPECT_EQ(DecodeFloat(0x7E, Info(DType::kFloat8E4M3)), 448);
  EXPECT_EQ(DecodeFloat(0x7B, Info(DType::kFloat8E5M2)), 57344);
  EXPECT_EQ(DecodeFloat(0xFBFF, Info(DType::kFloat16)), -65504);
  EXPECT_EQ(DecodeFloat(0x7F7F, Info(DType::kBFloat16)), 0x1.FEp127);
}

TEST(DType, TiesGoToEven) {
  EXPECT_EQ(BitsOf(0x1.01p0, DType::kBFloat16), 0x3F80U);
  EXPECT_EQ(BitsOf(0x1.03p0, DType::kBFloat16), 0x3F82U);
  EXPECT_EQ(BitsOf(0x1.FFp0, DType::kBFloat16), 0x4000U);
}

TEST(DType, DenormalsRoundLikeOtherValues) {
  EXPECT_EQ(BitsOf(0x1p-24, DType::kFloat16), 1U);
  EXPECT_EQ(BitsOf(0x3p-25, DType::kFloat16), 2U);
  EXPECT_EQ(BitsOf(-0x1p-25, DType::kFloat16), 0x8000U);
}

TEST(DType, OverflowGivesInfinityOrWithoutOneNaN) {
  EXPECT_EQ(BitsOf(65519, DType::kFloat16), 0x7BFFU);
  EXPECT_EQ(BitsOf(65520, DType::kFloat16), 0x7C00U);
  EXPECT_EQ(BitsOf(1000, DType::kFloat8E4M3), 0x7FU);
}

}  // namespace
}  // namespace shardcheck
