#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace shardcheck {

enum class DType : uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kUInt16,
  kInt16,
  kUInt32,
  kInt32,
  kUInt64,
  kInt64,
  kFloat8E4M3,
  kFloat8E5M2,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

enum class Family : uint8_t { kBool, kUnsigned, kSigned, kFloat, kComplex };

struct DTypeInfo {
  DType dtype;
  std::string_view name;  // torch's, without "torch."
  std::string_view safetensors_name;
  Family family;
  int size_bytes;
  // Of a float, or of each half of a complex number.
  int exponent_bits;
  int mantissa_bits;
};

std::span<const DTypeInfo> AllDTypes();
const DTypeInfo& Info(DType dtype);

// Accepts "bfloat16" and "torch.bfloat16".
std::optional<DType> ParseDType(std::string_view name);

// Converts between a float format's bits and the value. Encoding rounds to nearest, ties to even.
double DecodeFloat(uint64_t bits, const DTypeInfo& info);
uint64_t EncodeFloat(double value, const DTypeInfo& info);

}  // namespace shardcheck
