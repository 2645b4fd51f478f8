// Screens that settle a group of elements of one dtype in a single pass without branches, straight
// from their bytes. Each only proves that the group holds nothing new; a group that may is measured
// in full. kernels.cc includes this once for each instruction set.
//
// A bound is tested by the sign of a fused multiply-add, which is exact even where the product
// underflows. The signs are or-ed together, and errors are compared by their bits, where a NaN is
// larger than any number.

#if defined(SHARDCHECK_SCREENS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDCHECK_SCREENS_INL_H
#undef SHARDCHECK_SCREENS_INL_H
#else
#define SHARDCHECK_SCREENS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "harness/core/compare/measure.h"

#if HWY_NATIVE_FMA
HWY_BEFORE_NAMESPACE();
namespace shardcheck::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Small, since a group that sets a record is measured again.
constexpr int64_t kGroupSize = 256;

// What is known so far, in float32.
class Bounds {
 public:
  explicit Bounds(const Tolerance& tolerance)
      : tolerance_(tolerance), beyond_(Above(tolerance.rtol), Above(tolerance.atol)) {
    Update({});
  }

  // Whether float32 can hold the tolerance.
  bool usable() const { return std::max(tolerance_.rtol, tolerance_.atol) < 1e30; }

  void Update(const Errors& errors) {
    const double used = std::min(errors.tolerance_used * kTie, 1 / kRounding);
    within_ = {Below(used * tolerance_.rtol), Below(used * tolerance_.atol)};
    relative_ = Below(errors.relative.error * kTie);
    ignores_relative_ = std::isinf(errors.relative.error);
    // Under a tolerance NaNs may agree, so the count cannot be taken from bits.
    const bool ignores_absolute = std::isinf(errors.absolute.error) && tolerance_.exact();
    absolute_bits_ =
        ignores_absolute ? INT32_MAX : std::bit_cast<int32_t>(Below(errors.absolute.error * kTie));
    ulp_ = std::max(errors.ulp.error, 0.0);
  }

 private:
  template <DType>
  friend class GroupScreen;

  // An element must beat a record by more than rounding could.
  static constexpr double kTie = 1 + 0x1p-21;
  static constexpr double kRounding = 1 + 0x1p-20;

  static float Below(double value) {
    const auto nearest = static_cast<float>(std::min<double>(value, FLT_MAX));
    return nearest > value ? std::nextafter(nearest, -FLT_MAX) : nearest;
  }
  static float Above(double value) { return std::nextafter(Below(value * kRounding), FLT_MAX); }

  Tolerance tolerance_;
  // Each is an rtol and an atol. Within the first, an element uses no more than one before it did.
  std::pair<float, float> within_;
  std::pair<float, float> beyond_;
  float relative_ = 0;
  bool ignores_relative_ = false;
  int32_t absolute_bits_ = 0;
  double ulp_ = 0;
};

template <DType kDType>
class GroupScreen {
 public:
  GroupScreen(const char* expected, const char* actual, const Bounds& bounds)
      : expected_(reinterpret_cast<const Bits*>(expected)),
        actual_(reinterpret_cast<const Bits*>(actual)),
        bounds_(bounds) {}

  // Whether every element is within the tolerance, and uses no more of it than one before did.
  HWY_INLINE bool AllWithin() const {
    const Bound within(bounds_.within_);
    auto exceeds = hn::Zero(kInts);
    auto largest = hn::Zero(kInts);
    for (int64_t i = 0; i < kGroupSize; i += hn::Lanes(kBits)) {
#pragma GCC unroll 2
      for (int half = 0; half < kHalves; ++half) {
        const Pair pair = Load(i, half);
        exceeds = hn::Or(exceeds, within.Margin(pair));
        largest = hn::Max(largest, hn::BitCast(kInts, pair.error));
      }
    }
    return NoneNegative(exceeds) && NoneAbove(largest, std::bit_cast<int32_t>(FLT_MAX));
  }

  // How many elements are wrong. Negative if one may set a record, or is at the tolerance's edge.
  template <bool kTolerant>
  HWY_INLINE int64_t CountWrong() const {
    const hn::RebindToUnsigned<BitsTag> unsigned_bits;
    const Bound within(bounds_.within_);
    const Bound beyond(bounds_.beyond_);
    const auto relative = hn::Set(kFloats, bounds_.relative_);
    auto steps = hn::Zero(unsigned_bits);
    auto largest = hn::Zero(kInts);
    auto beats = hn::Zero(kInts);
    auto doubts = hn::Zero(kInts);
    auto outside = hn::Zero(kInts);
    size_t equal = 0;
    for (int64_t i = 0; i < kGroupSize; i += hn::Lanes(kBits)) {
      const auto want = Ordered(hn::LoadU(kBits, expected_ + i));
      const auto have = Ordered(hn::LoadU(kBits, actual_ + i));
      const auto distance = hn::Sub(hn::Max(want, have), hn::Min(want, have));
      steps = hn::Max(steps, hn::BitCast(unsigned_bits, distance));
      if (!kTolerant) equal += hn::CountTrue(kBits, hn::Eq(want, have));
#pragma GCC unroll 2
      for (int half = 0; half < kHalves; ++half) {
        const Pair pair = Load(i, half);
        largest = hn::Max(largest, hn::BitCast(kInts, pair.error));
        beats = hn::Or(beats, hn::BitCast(kInts, hn::MulSub(relative, pair.magnitude, pair.error)));
        if (!kTolerant) continue;
        const auto is_beyond = beyond.Margin(pair);
        doubts = hn::Or(doubts, hn::AndNot(is_beyond, within.Margin(pair)));
        outside = hn::Sub(outside, hn::ShiftRight<31>(is_beyond));
      }
    }
    using Unsigned = std::make_unsigned_t<Bits>;
    const auto steps_max =
        static_cast<Unsigned>(std::min<double>(bounds_.ulp_, std::numeric_limits<Unsigned>::max()));
    const auto bar = hn::Set(unsigned_bits, steps_max);
    if (!NoneNegative(doubts) || !(bounds_.ignores_relative_ || NoneNegative(beats)) ||
        !NoneAbove(largest, bounds_.absolute_bits_) ||
        !hn::AllTrue(unsigned_bits, hn::Eq(hn::Max(steps, bar), bar))) {
      return -1;
    }
    return kTolerant ? hn::GetLane(hn::SumOfLanes(kInts, outside))
                     : kGroupSize - static_cast<int64_t>(equal);
  }

 private:
  using Bits = std::conditional_t<kDType == DType::kFloat32, int32_t, int16_t>;
  using BitsTag = hn::ScalableTag<Bits>;
  using FloatVector = hn::Vec<hn::ScalableTag<float>>;
  using IntVector = hn::Vec<hn::ScalableTag<int32_t>>;
  static constexpr BitsTag kBits = {};
  static constexpr hn::ScalableTag<float> kFloats = {};
  static constexpr hn::ScalableTag<int32_t> kInts = {};
  // A vector of 16-bit elements widens to two of floats.
  static constexpr int kHalves = sizeof(float) / sizeof(Bits);

  struct Pair {
    FloatVector magnitude;
    FloatVector error;
  };

  struct Bound {
    HWY_INLINE explicit Bound(std::pair<float, float> bound)
        : rtol(hn::Set(kFloats, bound.first)), atol(hn::Set(kFloats, bound.second)) {}
    // Negative where the error exceeds the bound.
    HWY_INLINE IntVector Margin(const Pair& pair) const {
      return hn::BitCast(kInts, hn::MulSub(rtol, pair.magnitude, hn::Sub(pair.error, atol)));
    }

    FloatVector rtol;
    FloatVector atol;
  };

  // The order of the elements does not matter, so bfloat16's halves are the even and the odd ones.
  static HWY_INLINE FloatVector Widened(const Bits* from, int half) {
    if constexpr (kDType == DType::kFloat16) {
      const auto* values = reinterpret_cast<const hwy::float16_t*>(from);
      const hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> narrow;
      return hn::PromoteTo(kFloats, hn::LoadU(narrow, values + half * hn::Lanes(kFloats)));
    }
    const auto bits = hn::BitCast(kInts, hn::LoadU(kBits, from));
    if (kDType == DType::kFloat32) return hn::BitCast(kFloats, bits);
    return hn::BitCast(
        kFloats, half == 0 ? hn::ShiftLeft<16>(bits) : hn::And(bits, hn::Set(kInts, ~0xFFFF)));
  }

  HWY_INLINE Pair Load(int64_t index, int half) const {
    const auto want = Widened(expected_ + index, half);
    return {hn::Abs(want), hn::Abs(hn::Sub(Widened(actual_ + index, half), want))};
  }

  // Integers in the order of the floats. The two zeros are a step apart, which only overstates.
  static HWY_INLINE hn::Vec<BitsTag> Ordered(hn::Vec<BitsTag> bits) {
    const auto magnitude = hn::Set(kBits, std::numeric_limits<Bits>::max());
    return hn::Xor(bits, hn::And(hn::BroadcastSignBit(bits), magnitude));
  }

  static HWY_INLINE bool NoneNegative(IntVector values) {
    return hn::AllFalse(kInts, hn::Lt(values, hn::Zero(kInts)));
  }
  static HWY_INLINE bool NoneAbove(IntVector values, int32_t most) {
    return hn::AllFalse(kInts, hn::Gt(values, hn::Set(kInts, most)));
  }

  const Bits* expected_;
  const Bits* actual_;
  const Bounds& bounds_;
};

}  // namespace shardcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
