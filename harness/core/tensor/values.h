#pragma once

#include <cstdint>
#include <string_view>

#include "harness/core/tensor/tensor.h"

namespace shardcheck {

// SplitMix64's finaliser.
inline uint64_t Scramble(uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// The same on every platform and in every release.
uint64_t MixSeed(uint64_t seed, std::string_view text);

// A checkpoint's values: a function of (seed, key, index) alone, exact in `dtype`.
//
// Floats have magnitudes in [1/8, 2). No two of any 1,024 aligned neighbours are equal, even in
// bfloat16, so a value tells where it came from. Floats and integers of 32 bits or more change
// when they pass through a narrower type.
Tensor GenerateValues(uint64_t seed, std::string_view key, DType dtype, const Shape& shape);
// The same values, made when they are read.
Tensor StreamValues(uint64_t seed, std::string_view key, DType dtype, const Shape& shape);

// Values for a tensor that is only moved. Floats span the normal range of `dtype` up to a quarter
// of its largest, integers use every bit, and one in eight is zero.
Tensor GenerateWideValues(uint64_t seed, std::string_view key, DType dtype, const Shape& shape);

// Poison is what a model holds before a load. No generated value equals it. The single device
// holds kReferencePoison, and rank r holds kRankPoison + r % kPoisonPeriod.
inline constexpr int kReferencePoison = 64;
inline constexpr int kRankPoison = 65;
inline constexpr int kPoisonPeriod = 63;

// Booleans have no value to spare, so none counts as poison.
bool IsReferencePoison(const Tensor& tensor, int64_t index);
bool IsRankPoison(const Tensor& tensor, int64_t index);

}  // namespace shardcheck
