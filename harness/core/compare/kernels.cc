// Elements are widened to float32 a tile at a time. With a tolerance, a cheap screen in float32
// accepts the tiles that are clearly within it. Any other tile is measured in float64, with the
// same operations as MeasureSlowly, so the two agree at the very edge of a tolerance. Where both
// sides have one dtype, the screens of screens-inl.h settle most elements before any of that.

#include "harness/core/compare/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

// Highway compiles the rest of this file once for each instruction set. These add only build time.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "harness/core/compare/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// This must follow Highway's own headers.
#include "harness/core/compare/screens-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardcheck::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kTileSize = 1024;
// A multiple of every vector's length.
constexpr int64_t kTileStep = 64;

using Floats = hn::ScalableTag<float>;
using Doubles = hn::ScalableTag<double>;

// Zeros pad `size` to a whole number of steps.
struct Tile {
  alignas(256) std::array<float, kTileSize> values;
  int64_t size;
};

// Every bit pattern gets its own, NaNs included.
std::array<float, 256> EightBitTable(DType dtype) {
  std::array<float, 256> table = {};
  for (uint32_t bits = 0; bits < table.size(); ++bits) {
    const double value = DecodeFloat(bits, Info(dtype));
    table[bits] =
        std::isnan(value) ? std::bit_cast<float>(0x7FC00000 | bits) : static_cast<float>(value);
  }
  return table;
}

// Highway's own conversion loses infinities and NaNs on some targets.
void WidenFloat16(const uint16_t* from, Tile& tile) {
  const Floats df;
  const hn::RebindToSigned<Floats> di;
  const hn::Rebind<uint16_t, Floats> d16;
  for (int64_t i = 0; i < tile.size; i += hn::Lanes(df)) {
    const auto bits = hn::PromoteTo(di, hn::LoadU(d16, from + i));
    const auto magnitude = hn::And(bits, hn::Set(di, 0x7FFF));
    const auto bias = hn::IfThenElse(hn::Gt(magnitude, hn::Set(di, 0x7BFF)), hn::Set(di, 224 << 23),
                                     hn::Set(di, 112 << 23));
    const auto denormal = hn::Mul(hn::ConvertTo(df, magnitude), hn::Set(df, 0x1p-24F));
    const auto wide =
        hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x400)), hn::BitCast(di, denormal),
                       hn::Add(hn::ShiftLeft<13>(magnitude), bias));
    const auto sign = hn::ShiftLeft<16>(hn::Xor(bits, magnitude));
    hn::Store(hn::BitCast(df, hn::Or(wide, sign)), df, &tile.values[i]);
  }
}

void WidenBFloat16(const uint16_t* from, Tile& tile) {
  const Floats df;
  const hn::RebindToUnsigned<Floats> du;
  const hn::Rebind<uint16_t, Floats> d16;
  const int64_t size = tile.size;
  for (int64_t i = 0; i < size; i += hn::Lanes(df)) {
    const auto bits = hn::ShiftLeft<16>(hn::PromoteTo(du, hn::LoadU(d16, from + i)));
    hn::Store(hn::BitCast(df, bits), df, &tile.values[i]);
  }
}

// Fills the tile from element `start` of `total`.
void Widen(Elements elements, int64_t start, int64_t total, Tile& tile) {
  const int64_t count = std::min(kTileSize, total - start);
  const int64_t width = Info(elements.dtype).size_bytes;
  const char* from = elements.bytes + start * width;
  tile.size = (count + kTileStep - 1) / kTileStep * kTileStep;
  std::array<float, kTileSize> padded;
  if (count < tile.size) {
    std::fill_n(padded.begin(), tile.size, 0);
    from = static_cast<const char*>(std::memcpy(padded.data(), from, count * width));
  }
  if (elements.dtype == DType::kFloat32) {
    std::memcpy(tile.values.data(), from, tile.size * width);
  } else if (elements.dtype == DType::kBFloat16) {
    WidenBFloat16(reinterpret_cast<const uint16_t*>(from), tile);
  } else if (elements.dtype == DType::kFloat16) {
    WidenFloat16(reinterpret_cast<const uint16_t*>(from), tile);
  } else {
    static const auto e4m3 = EightBitTable(DType::kFloat8E4M3);
    static const auto e5m2 = EightBitTable(DType::kFloat8E5M2);
    const auto& table = elements.dtype == DType::kFloat8E4M3 ? e4m3 : e5m2;
    for (int64_t i = 0; i < tile.size; ++i) tile.values[i] = table[static_cast<uint8_t>(from[i])];
  }
}

// Whether every element is surely within the tolerance; if so, raises `used` to the most that one
// used. It divides only when an element beats `used`, which soon becomes rare.
bool Screen(const Tile& expected, const Tile& actual, const Tolerance& tolerance, float& used) {
  // These margins exceed all rounding in float32, that of denormals included.
  constexpr float kSurelyWithin = 1 - 0x1p-20F;
  constexpr double kBoundMax = 1e30;
  const Floats df;
  const auto rtol = hn::Set(df, tolerance.rtol < 1 / kBoundMax
                                    ? 0
                                    : static_cast<float>(std::min(tolerance.rtol, kBoundMax)));
  const auto atol = hn::Set(df, static_cast<float>(std::min(tolerance.atol, kBoundMax) - 0x1p-125));
  const auto zero = hn::Zero(df);
  // A little more than the record, or rounding would make every element that ties with it beat it.
  const auto slack = hn::Set(df, 1 + 0x1p-22F);
  auto record = hn::Set(df, used);
  auto bar = hn::Mul(record, slack);
  for (int64_t i = 0; i < expected.size; i += hn::Lanes(df)) {
    const auto want = hn::Load(df, &expected.values[i]);
    const auto error = hn::Abs(hn::Sub(hn::Load(df, &actual.values[i]), want));
    const auto allowed = hn::Max(hn::MulAdd(rtol, hn::Abs(want), atol), zero);
    // A NaN or an infinity on either side fails this.
    if (hn::AllTrue(df, hn::Le(hn::NegMulAdd(bar, allowed, error), zero))) continue;
    const auto share = hn::IfThenZeroElse(hn::Eq(error, zero), hn::Div(error, allowed));
    const auto finite = hn::Lt(allowed, hn::Set(df, HUGE_VALF));
    if (!hn::AllTrue(df, hn::And(finite, hn::Le(share, hn::Set(df, kSurelyWithin))))) return false;
    record = hn::Max(record, hn::MaxOfLanes(df, share));
    bar = hn::Mul(record, slack);
  }
  used = hn::GetLane(record);
  return true;
}

// The worst error that each lane has seen, and where.
struct LaneRecords {
  alignas(256) std::array<double, kTileStep> errors;
  alignas(256) std::array<double, kTileStep> indices;

  LaneRecords() {
    errors.fill(-1);
    indices.fill(0);
  }
  HWY_INLINE void Include(hn::Mask<Doubles> wrong, hn::Vec<Doubles> error, hn::Vec<Doubles> index) {
    const Doubles dd;
    const auto record = hn::Load(dd, errors.data());
    const auto beats = hn::And(wrong, hn::Gt(error, record));
    hn::Store(hn::IfThenElse(beats, error, record), dd, errors.data());
    hn::Store(hn::IfThenElse(beats, index, hn::Load(dd, indices.data())), dd, indices.data());
  }
  WorstError Worst() const {
    WorstError worst;
    for (size_t i = 0; i < hn::Lanes(Doubles()); ++i) {
      worst.Include(errors[i], static_cast<int64_t>(indices[i]));
    }
    return worst;
  }
};

class TileMeasurer {
 public:
  TileMeasurer(DType expected, DType actual, const Tolerance& tolerance)
      : tolerance_(tolerance), nans_agree_(expected != actual || !tolerance.exact()) {
    const DTypeInfo& coarser = Info(Coarser(expected, actual));
    const int exponent_min = 2 - (1 << (coarser.exponent_bits - 1));
    normal_min_ = std::ldexp(1, exponent_min);
    denormal_scale_ = std::ldexp(1, coarser.mantissa_bits - exponent_min);
    normal_scale_ = std::ldexp(1, coarser.mantissa_bits - 23);
    bits_offset_ = std::ldexp(exponent_min + 126, 23);
  }

  void Add(const Tile& expected, const Tile& actual, int64_t start) {
    const Doubles dd;
    const hn::Rebind<float, Doubles> df;
    const hn::Rebind<int32_t, Doubles> di;
    const auto zero = hn::Zero(dd);
    const auto infinity = hn::Set(dd, HUGE_VAL);
    auto used = zero;
    for (int64_t i = 0; i < expected.size; i += hn::Lanes(dd)) {
      const auto want32 = hn::Load(df, &expected.values[i]);
      const auto have32 = hn::Load(df, &actual.values[i]);
      auto wrong =
          hn::Not(hn::Eq(hn::PromoteTo(dd, hn::BitCast(di, hn::Xor(want32, have32))), zero));
      if (hn::AllFalse(dd, wrong)) continue;
      const auto want = hn::PromoteTo(dd, want32);
      const auto have = hn::PromoteTo(dd, have32);
      if (nans_agree_) wrong = hn::And(wrong, hn::Or(hn::Eq(want, want), hn::Eq(have, have)));
      const auto error = hn::Abs(hn::Sub(have, want));
      const auto finite = hn::Lt(error, infinity);
      if (!tolerance_.exact()) {
        const auto allowed = hn::Add(hn::Set(dd, tolerance_.atol),
                                     hn::Mul(hn::Set(dd, tolerance_.rtol), hn::Abs(want)));
        const auto accepted = hn::And(finite, hn::Le(error, allowed));
        const auto uses = hn::And(accepted, hn::Gt(error, zero));
        used = hn::Max(used, hn::IfThenElseZero(uses, hn::Div(error, allowed)));
        wrong = hn::AndNot(accepted, wrong);
      }
      if (hn::AllFalse(dd, wrong)) continue;
      if (errors_.count == 0) errors_.first = start + i + hn::FindFirstTrue(dd, wrong);
      errors_.count += static_cast<int64_t>(hn::CountTrue(dd, wrong));
      const auto index = hn::Add(hn::Iota(dd, 0), hn::Set(dd, static_cast<double>(start + i)));
      const auto relative = hn::IfThenZeroElse(hn::Eq(error, zero), hn::Div(error, hn::Abs(want)));
      const auto ulp = hn::Abs(hn::Sub(Ordinal(have32, have), Ordinal(want32, want)));
      absolute_.Include(wrong, hn::IfThenElse(finite, error, infinity), index);
      relative_.Include(wrong, hn::IfThenElse(finite, relative, infinity), index);
      ulp_.Include(wrong, hn::IfThenElse(finite, ulp, infinity), index);
    }
    errors_.tolerance_used =
        std::max(errors_.tolerance_used, hn::GetLane(hn::MaxOfLanes(dd, used)));
  }

  // Up to a tile of elements, from `start` to at most `end`.
  void AddRange(Elements expected, Elements actual, int64_t start, int64_t end) {
    Tile want;
    Tile have;
    Widen(expected, start, end, want);
    Widen(actual, start, end, have);
    if (std::memcmp(want.values.data(), have.values.data(), want.size * sizeof(float)) == 0) return;
    if (tolerance_.exact() || !Screen(want, have, tolerance_, screened_used_))
      Add(want, have, start);
  }

  // For wrong elements that come after the first, and set no record.
  void AddCount(int64_t count) { errors_.count += count; }
  int64_t count() const { return errors_.count; }

  const Errors& Total() {
    errors_.tolerance_used = std::max<double>(errors_.tolerance_used, screened_used_);
    errors_.absolute = absolute_.Worst();
    errors_.relative = relative_.Worst();
    errors_.ulp = ulp_.Worst();
    return errors_;
  }

 private:
  // A normal float32's bits count the values below it, so they only need shifting and scaling.
  HWY_INLINE hn::Vec<Doubles> Ordinal(hn::Vec<hn::Rebind<float, Doubles>> narrow,
                                      hn::Vec<Doubles> value) const {
    const Doubles dd;
    const hn::Rebind<int32_t, Doubles> di;
    const auto bits = hn::PromoteTo(dd, hn::BitCast(di, hn::Abs(narrow)));
    const auto normal =
        hn::Mul(hn::Sub(bits, hn::Set(dd, bits_offset_)), hn::Set(dd, normal_scale_));
    const auto denormal = hn::Mul(hn::Abs(value), hn::Set(dd, denormal_scale_));
    const auto is_denormal = hn::Lt(hn::Abs(value), hn::Set(dd, normal_min_));
    return hn::CopySign(hn::IfThenElse(is_denormal, denormal, normal), value);
  }

  LaneRecords absolute_;
  LaneRecords relative_;
  LaneRecords ulp_;
  Errors errors_;
  Tolerance tolerance_;
  bool nans_agree_;
  float screened_used_ = 0;
  double normal_min_;
  double denormal_scale_;
  double normal_scale_;
  double bits_offset_;
};

#if HWY_NATIVE_FMA
// Returns how many elements it measured: all the whole groups.
template <DType kDType>
int64_t MeasureGroups(Elements expected, Elements actual, int64_t count, const Tolerance& tolerance,
                      TileMeasurer& measurer) {
  Bounds bounds(tolerance);
  if (!bounds.usable()) return 0;
  const int64_t width = Info(kDType).size_bytes;
  // Wrong values come in runs, so each group is first tried as what the last one was.
  bool last_was_right = true;
  int64_t start = 0;
  for (; start + kGroupSize <= count; start += kGroupSize) {
    const char* want = expected.bytes + start * width;
    const char* have = actual.bytes + start * width;
    const GroupScreen<kDType> screen(want, have, bounds);
    if (last_was_right && (tolerance.exact() ? std::memcmp(want, have, kGroupSize * width) == 0
                                             : screen.AllWithin())) {
      continue;
    }
    const int64_t before = measurer.count();
    const int64_t wrong = before == 0         ? -1
                          : tolerance.exact() ? screen.template CountWrong<false>()
                                              : screen.template CountWrong<true>();
    if (wrong >= 0) {
      measurer.AddCount(wrong);
    } else {
      measurer.AddRange(expected, actual, start, start + kGroupSize);
      bounds.Update(measurer.Total());
    }
    last_was_right = measurer.count() == before;
  }
  return start;
}
#endif

Errors MeasureTiles(Elements expected, Elements actual, int64_t count, const Tolerance& tolerance) {
  TileMeasurer measurer(expected.dtype, actual.dtype, tolerance);
  int64_t start = 0;
#if HWY_NATIVE_FMA
  if (expected.dtype == actual.dtype && Info(expected.dtype).size_bytes > 1) {
    const auto measure = expected.dtype == DType::kFloat32   ? MeasureGroups<DType::kFloat32>
                         : expected.dtype == DType::kFloat16 ? MeasureGroups<DType::kFloat16>
                                                             : MeasureGroups<DType::kBFloat16>;
    start = measure(expected, actual, count, tolerance, measurer);
  }
#endif
  for (; start < count; start += kTileSize) measurer.AddRange(expected, actual, start, count);
  return measurer.Total();
}

NonFinite CountTiles(Elements elements, int64_t count) {
  const Floats df;
  const hn::RebindToSigned<Floats> di;
  const auto infinity = hn::Set(di, 0x7F800000);
  NonFinite counts;
  Tile tile;
  for (int64_t start = 0; start < count; start += kTileSize) {
    Widen(elements, start, count, tile);
    for (int64_t i = 0; i < tile.size; i += hn::Lanes(df)) {
      const auto magnitude = hn::BitCast(di, hn::Abs(hn::Load(df, &tile.values[i])));
      if (hn::AllTrue(di, hn::Lt(magnitude, infinity))) continue;
      counts.nan += static_cast<int64_t>(hn::CountTrue(di, hn::Gt(magnitude, infinity)));
      counts.infinite += static_cast<int64_t>(hn::CountTrue(di, hn::Eq(magnitude, infinity)));
    }
  }
  return counts;
}

void DecodeTiles(Elements elements, int64_t count, double* out) {
  Tile tile;
  for (int64_t start = 0; start < count; start += kTileSize) {
    Widen(elements, start, count, tile);
    std::copy_n(tile.values.begin(), std::min(kTileSize, count - start), out + start);
  }
}

}  // namespace shardcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardcheck {

HWY_EXPORT(MeasureTiles);
HWY_EXPORT(CountTiles);
HWY_EXPORT(DecodeTiles);

Errors MeasureWithKernels(Elements expected, Elements actual, int64_t count,
                          const Tolerance& tolerance) {
  return HWY_DYNAMIC_DISPATCH(MeasureTiles)(expected, actual, count, tolerance);
}

NonFinite CountNonFiniteWithKernels(Elements elements, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(CountTiles)(elements, count);
}

void DecodeWithKernels(Elements elements, int64_t count, double* out) {
  HWY_DYNAMIC_DISPATCH(DecodeTiles)(elements, count, out);
}

}  // namespace shardcheck
#endif
