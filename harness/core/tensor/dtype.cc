#include "harness/core/tensor/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace shardcheck {
namespace {

constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::kBool, "bool", "BOOL", Family::kBool, 1, 0, 0},
    {DType::kUInt8, "uint8", "U8", Family::kUnsigned, 1, 0, 0},
    {DType::kInt8, "int8", "I8", Family::kSigned, 1, 0, 0},
    {DType::kUInt16, "uint16", "U16", Family::kUnsigned, 2, 0, 0},
    {DType::kInt16, "int16", "I16", Family::kSigned, 2, 0, 0},
    {DType::kUInt32, "uint32", "U32", Family::kUnsigned, 4, 0, 0},
    {DType::kInt32, "int32", "I32", Family::kSigned, 4, 0, 0},
    {DType::kUInt64, "uint64", "U64", Family::kUnsigned, 8, 0, 0},
    {DType::kInt64, "int64", "I64", Family::kSigned, 8, 0, 0},
    {DType::kFloat8E4M3, "float8_e4m3fn", "F8_E4M3", Family::kFloat, 1, 4, 3},
    {DType::kFloat8E5M2, "float8_e5m2", "F8_E5M2", Family::kFloat, 1, 5, 2},
    {DType::kFloat16, "float16", "F16", Family::kFloat, 2, 5, 10},
    {DType::kBFloat16, "bfloat16", "BF16", Family::kFloat, 2, 8, 7},
    {DType::kFloat32, "float32", "F32", Family::kFloat, 4, 8, 23},
    {DType::kFloat64, "float64", "F64", Family::kFloat, 8, 11, 52},
    {DType::kComplex64, "complex64", "C64", Family::kComplex, 8, 8, 23},
    {DType::kComplex128, "complex128", "C128", Family::kComplex, 16, 11, 52},
});

constexpr uint64_t Ones(int count) { return (uint64_t{1} << count) - 1; }

int Bias(const DTypeInfo& info) { return static_cast<int>(Ones(info.exponent_bits - 1)); }

// The smallest magnitude, as bits, that is not finite. E4M3 has no infinity and a single NaN.
uint64_t FirstSpecial(const DTypeInfo& info) {
  if (info.dtype == DType::kFloat8E4M3) return Ones(7);
  return Ones(info.exponent_bits) << info.mantissa_bits;
}

}  // namespace

std::span<const DTypeInfo> AllDTypes() { return kDTypes; }

const DTypeInfo& Info(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)); }

std::optional<DType> ParseDType(std::string_view name) {
  constexpr std::string_view kPrefix = "torch.";
  if (name.starts_with(kPrefix)) name.remove_prefix(kPrefix.size());
  for (const DTypeInfo& info : kDTypes) {
    if (info.name == name) return info.dtype;
  }
  return std::nullopt;
}

double DecodeFloat(uint64_t bits, const DTypeInfo& info) {
  if (info.mantissa_bits == 52) return std::bit_cast<double>(bits);
  if (info.mantissa_bits == 23) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  const int width = info.exponent_bits + info.mantissa_bits;
  const double sign = (bits >> width) != 0 ? -1 : 1;
  const uint64_t magnitude = bits & Ones(width);
  const uint64_t mantissa = bits & Ones(info.mantissa_bits);
  if (magnitude >= FirstSpecial(info)) return mantissa == 0 ? sign * HUGE_VAL : std::nan("");
  const int exponent = static_cast<int>(magnitude >> info.mantissa_bits);
  const uint64_t digits = mantissa | (exponent == 0 ? 0 : uint64_t{1} << info.mantissa_bits);
  const int scale = std::max(exponent, 1) - Bias(info) - info.mantissa_bits;
  return sign * std::ldexp(static_cast<double>(digits), scale);
}

uint64_t EncodeFloat(double value, const DTypeInfo& info) {
  if (info.mantissa_bits == 52) return std::bit_cast<uint64_t>(value);
  if (info.mantissa_bits == 23) return std::bit_cast<uint32_t>(static_cast<float>(value));
  const int width = info.exponent_bits + info.mantissa_bits;
  if (std::isnan(value)) return Ones(width);
  const uint64_t sign = static_cast<uint64_t>(std::signbit(value)) << width;
  if (std::isinf(value)) return sign | FirstSpecial(info);
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), 1 - Bias(info));
  const auto digits = static_cast<uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), info.mantissa_bits - exponent)));
  // The leading digit, and a carry out of the mantissa, add themselves to the exponent.
  const auto field = static_cast<uint64_t>(exponent + Bias(info) - 1);
  return sign | std::min((field << info.mantissa_bits) + digits, FirstSpecial(info));
}

}  // namespace shardcheck
