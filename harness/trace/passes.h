// The checkpoints that a trace loads. Their values say where they came from.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "harness/trace/map.h"

namespace shardcheck {

// `count` elements from `start` on, as doubles. Of a complex number, the real part.
std::vector<double> ReadDoubles(const Tensor& tensor, int64_t start, int64_t count);
// `value` after a cast to `dtype`.
double RoundTo(double value, DType dtype);

// The tensors of a state dict, each once however many keys it has.
std::vector<SourceTensor> SourcesOf(const Report& state);

// Numbers the elements of a checkpoint, and makes the passes that spell those numbers. The states
// of a large checkpoint are streamed, and must not outlive the coder.
class Coder {
 public:
  Coder(std::vector<SourceTensor> sources, uint64_t seed);

  const std::vector<SourceTensor>& sources() const { return sources_; }

  // Values of the size of weights that use every bit of their dtype. None equals the element's
  // first digit, so no copy looks constant.
  State Fresh() const;
  double FreshAt(Whence whence) const;

  // One digit of each element's number: 12 bits in a float of 16 bits or more, 7 in an 8-bit one.
  // A digit survives a cast to bfloat16 or float16.
  int digit_count() const { return digit_count_; }
  State Digit(int digit) const;
  // The element whose digits and fresh value these are, once cast to `dtype`. `near` is a guess.
  Whence DecodeCopy(std::span<const double> digits, double fresh, DType dtype, int near) const;

  // The rest is for elements that are no copies. They hold one of two levels, which any function of
  // one element keeps apart or does not depend on. Scales stay 1, so that dequantising hides
  // nothing.
  State Level(bool high) const;
  double LevelOf(int source, bool high) const;
  // One bit of each element's number, and then a few check bits.
  int bit_count() const { return number_bits_ + kCheckBits; }
  State Bit(int bit) const;
  Whence DecodeBits(uint64_t bits) const;
  // The fresh values, falling along rows and columns, so that no two blocks have one scale.
  State Ramp() const;
  double RampAt(Whence whence) const;
  // One source, in which the chosen elements are far from the ramp's.
  State Varied(int source, const std::function<bool(int64_t)>& chosen) const;

 private:
  // The number's zeros, so that neither the greater nor the lesser of two elements spells a third,
  // and a hash.
  static constexpr int kCountBits = 5;
  static constexpr int kCheckBits = kCountBits + 2;

  // The sources whose digits come from one set of values, and their numbering.
  struct Series {
    int alphabet = 0;
    int64_t size = 0;
    std::vector<int> members;
    std::vector<int64_t> starts;
  };

  int64_t Symbol(Whence whence, int digit) const;
  uint64_t BitsOf(Whence whence) const;
  // All sources, or `only` one.
  State Make(const std::function<double(Whence)>& value, int only = -1) const;

  std::vector<SourceTensor> sources_;
  uint64_t seed_;
  std::vector<Series> series_;
  // For each source: its series, its first number there, and its first number among all.
  std::vector<int> series_of_;
  std::vector<int64_t> starts_;
  std::vector<int64_t> global_starts_;
  std::vector<bool> is_scales_;
  bool large_ = false;
  int digit_count_ = 1;
  int number_bits_ = 0;
};

}  // namespace shardcheck
