#include "harness/core/tensor/values.h"

#include <algorithm>
#include <cmath>

namespace shardcheck {
namespace {

// Maps each aligned block of 2^bits indices one-to-one onto [0, 2^bits), each block differently.
uint64_t Shuffled(uint64_t seed, uint64_t index, int bits) {
  const uint64_t mask = (uint64_t{1} << bits) - 1;
  uint64_t key = Scramble(seed + (index >> bits));
  uint64_t code = index;
  for (int round = 0; round < 3; ++round, key = Scramble(key)) {
    code = ((code ^ key) * ((key >> 32) | 1)) & mask;
    code ^= code >> ((bits + 1) / 2);
  }
  return code;
}

double GeneratedFloat(uint64_t seed, uint64_t index, const DTypeInfo& info) {
  // In wide formats the last digit is always set, so no narrower format holds the value.
  const int fixed_bits = info.mantissa_bits > 10 ? 1 : 0;
  const int free_bits = info.mantissa_bits - fixed_bits;
  const uint64_t code = Shuffled(seed, index, free_bits + 3);
  const uint64_t digits =
      (uint64_t{1} << info.mantissa_bits) | ((code >> 3) << fixed_bits) | fixed_bits;
  const int exponent = -static_cast<int>(code & 3);
  const double magnitude = std::ldexp(static_cast<double>(digits), exponent - info.mantissa_bits);
  return (code & 4) != 0 ? -magnitude : magnitude;
}

Number GeneratedNumber(uint64_t seed, uint64_t index, const DTypeInfo& info) {
  if (info.family == Family::kFloat) return GeneratedFloat(seed, index, info);
  if (info.family == Family::kComplex) {
    return {GeneratedFloat(seed, 2 * index, info), GeneratedFloat(seed, 2 * index + 1, info)};
  }
  if (info.family == Family::kBool) return index == 0 || Scramble(seed + index) % 2 == 1 ? 1 : 0;
  if (info.size_bytes == 1) return static_cast<double>(1 + Shuffled(seed, index, 5));
  // Odd, and past the integers that float16 or float32 holds exactly.
  const int bits = info.size_bytes == 2 ? 14 : 24;
  return static_cast<double>((uint64_t{1} << bits) + 2 * Shuffled(seed, index, bits - 1) + 1);
}

double WideFloat(uint64_t seed, uint64_t index, const DTypeInfo& info) {
  const int bias = (1 << (info.exponent_bits - 1)) - 1;
  const uint64_t code = Scramble(~seed + index);
  // Half of the exponents are near 0, where the limits of narrower formats lie.
  const int reach = (code & 1) != 0 ? bias - 2 : std::min(bias - 2, 32);
  const int exponent = static_cast<int>((code >> 1) % (2 * reach - 1)) - reach + 2;
  const double value = std::ldexp(GeneratedFloat(seed, index, info), exponent);
  // A cast must not round a value to poison.
  return std::abs(value) >= 32 && std::abs(value) < 256 ? -std::abs(value) : value;
}

std::string WideElement(uint64_t seed, uint64_t index, const DTypeInfo& info) {
  Tensor element(info.dtype, {});
  const uint64_t code = Scramble(seed ^ Scramble(index));
  if (info.family == Family::kBool) {
    element.Set(0, GeneratedNumber(seed, index, info));
  } else if (code % 8 == 0) {
    element.Set(0, 0);
  } else if (info.family >= Family::kFloat) {
    const bool is_complex = info.family == Family::kComplex;
    element.Set(0, {WideFloat(seed, index, info), is_complex ? WideFloat(~seed, index, info) : 0});
  } else {
    // Poison has neither of the bits that are set here.
    const uint64_t bits = Scramble(code) | (info.size_bytes == 1 ? 0x81 : 0x100);
    return {reinterpret_cast<const char*>(&bits), static_cast<size_t>(info.size_bytes)};
  }
  return element.bytes();
}

}  // namespace

uint64_t MixSeed(uint64_t seed, std::string_view text) {
  seed = Scramble(seed);
  for (const char c : text) seed = Scramble(seed ^ static_cast<unsigned char>(c));
  return seed;
}

Tensor StreamValues(uint64_t seed, std::string_view key, DType dtype, const Shape& shape) {
  const uint64_t key_seed = MixSeed(seed, key);
  return Tensor::Streamed(dtype, shape, [key_seed, dtype](int64_t start, int64_t count) {
    Tensor block(dtype, {count});
    const DTypeInfo& info = Info(dtype);
    for (int64_t i = 0; i < count; ++i) block.Set(i, GeneratedNumber(key_seed, start + i, info));
    return block.bytes();
  });
}

Tensor GenerateValues(uint64_t seed, std::string_view key, DType dtype, const Shape& shape) {
  return {dtype, shape, StreamValues(seed, key, dtype, shape).Block(0, ElementCount(shape))};
}

Tensor GenerateWideValues(uint64_t seed, std::string_view key, DType dtype, const Shape& shape) {
  const uint64_t key_seed = MixSeed(seed, key);
  std::string bytes;
  for (int64_t i = 0; i < ElementCount(shape); ++i) bytes += WideElement(key_seed, i, Info(dtype));
  return {dtype, shape, std::move(bytes)};
}

bool IsReferencePoison(const Tensor& tensor, int64_t index) {
  return tensor.At(index) == Number(kReferencePoison);
}

bool IsRankPoison(const Tensor& tensor, int64_t index) {
  // The ends are included because 8-bit floats round to them.
  const Number value = tensor.At(index);
  return value.imag() == 0 && value.real() == std::floor(value.real()) &&
         value.real() >= kReferencePoison && value.real() <= kRankPoison + kPoisonPeriod;
}

}  // namespace shardcheck
