#include "harness/trace/decode.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "harness/core/base/interrupt.h"
#include "harness/core/tensor/values.h"

namespace shardcheck {
namespace {

// A source with more factors than this in one tensor is multiplied by something, not scaled.
constexpr size_t kFactorsMax = 4;

// Calls `visit(position, values)` with each element's value in every reading, until `goes_on`
// says no between two blocks. Returns whether it reached the end.
template <typename Visit>
bool ForEachElement(const Readings& readings, const Visit& visit,
                    const std::function<bool()>& goes_on) {
  constexpr int64_t kBlock = 1 << 15;
  std::vector<double> values(readings.size());
  for (int64_t start = 0; start < readings[0]->size(); start += kBlock) {
    ThrowIfInterrupted();
    const int64_t count = std::min(kBlock, readings[0]->size() - start);
    std::vector<std::vector<double>> blocks;
    for (const Tensor* reading : readings) blocks.push_back(ReadDoubles(*reading, start, count));
    for (int64_t i = 0; i < count; ++i) {
      for (size_t pass = 0; pass < blocks.size(); ++pass) values[pass] = blocks[pass][i];
      visit(start + i, std::span<const double>(values));
    }
    if (!goes_on()) return false;
  }
  return true;
}

bool AreAlike(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

bool IsSteady(std::span<const double> values) {
  return std::ranges::all_of(values, [&](double value) { return AreAlike(value, values[0]); });
}

// Tells zeros, poison and other constants apart.
class Constants {
 public:
  explicit Constants(MappedTensor& tensor)
      : tensor_(tensor),
        poison_(RoundTo(kRankPoison + tensor.rank % kPoisonPeriod, tensor.held.dtype)) {
    tensor.varied_constants = false;
  }

  Provenance Of(double value) {
    if (value == 0) return {Fate::kZero};
    if (value == poison_ && tensor_.held.role != Role::kTransient) return {Fate::kUnwritten};
    if (first_ == 0) first_ = value;
    tensor_.varied_constants |= !AreAlike(value, first_);
    tensor_.has_nan |= std::isnan(value);
    return {Fate::kConstant};
  }

 private:
  MappedTensor& tensor_;
  double poison_;
  double first_ = 0;
};

double EpsilonOf(DType dtype) {
  const DTypeInfo& info = Info(dtype);
  return info.family < Family::kFloat ? 0 : std::ldexp(1, -std::min(info.mantissa_bits, 23));
}

// Decides the fate of all the elements that answer the two levels of one source alike, since a
// single element may fit a wrong one by chance.
class Functions {
 public:
  Functions(const Coder& coder, DType dtype) : coder_(coder), dtype_(dtype) {}

  // The element that the bits spell, if each is one of the two levels' results.
  Whence Locate(std::span<const double> values) const {
    if (AreAlike(values[1], values[2])) return {};
    uint64_t bits = 0;
    for (size_t bit = 0; bit + 3 < values.size(); ++bit) {
      const bool high = AreAlike(values[bit + 3], values[1]);
      if (!high && !AreAlike(values[bit + 3], values[2])) return {};
      bits |= static_cast<uint64_t>(high) << bit;
    }
    return coder_.DecodeBits(bits);
  }

  void Learn(std::span<const double> values) {
    const Whence whence = Locate(values);
    if (whence.source < 0) {
      if (!IsSteady(values) && mixed_.size() < kPatchesMax) mixed_.insert(LevelsOf(values));
      return;
    }
    std::map<Levels, Fit>& fits = fits_[whence.source];
    if (fits.size() > kFactorsMax) return;
    Fit& fit = fits[LevelsOf(values)];
    const double sent = coder_.RampAt(whence);
    const double held = values[0];
    const auto [scale, shift] = LineThrough(whence.source, values);
    const double epsilon =
        std::max(EpsilonOf(dtype_), EpsilonOf(coder_.sources()[whence.source].dtype));
    const double reach = shift == 0 ? std::abs(scale * sent)
                                    : (std::abs(scale) + std::abs(shift)) * (std::abs(sent) + 2);
    const bool keeps_levels = scale == 1 && shift == 0;
    fit.copied &= keeps_levels && held == RoundTo(sent, dtype_);
    fit.rounded &= keeps_levels && (held == RoundTo(RoundTo(sent, DType::kBFloat16), dtype_) ||
                                    held == RoundTo(RoundTo(sent, DType::kFloat16), dtype_));
    fit.affine &= !keeps_levels && Info(dtype_).size_bytes > 1 &&
                  std::abs(held - (scale * sent + shift)) <= 3 * epsilon * reach;
  }

  Provenance Of(Whence whence, std::span<const double> values) const {
    if (whence.source < 0) return {Fate::kComputed};
    const std::map<Levels, Fit>& fits = fits_.at(whence.source);
    if (fits.size() <= kFactorsMax) {
      const Fit& fit = fits.at(LevelsOf(values));
      if (fit.copied || fit.rounded)
        return {fit.copied ? Fate::kCopied : Fate::kRounded, whence.source};
      const auto [scale, shift] = LineThrough(whence.source, values);
      if (fit.affine) return {Fate::kAffine, whence.source, scale, shift};
    }
    if (mixed_.contains(LevelsOf(values))) return {Fate::kComputed};
    return {Fate::kDerived, whence.source};
  }

 private:
  using Levels = std::pair<uint64_t, uint64_t>;
  struct Fit {
    bool copied = true;
    bool rounded = true;
    bool affine = true;
  };

  static Levels LevelsOf(std::span<const double> values) {
    return {std::bit_cast<uint64_t>(values[1]), std::bit_cast<uint64_t>(values[2])};
  }

  std::pair<double, double> LineThrough(int source, std::span<const double> values) const {
    const double scale =
        (values[1] - values[2]) / (coder_.LevelOf(source, true) - coder_.LevelOf(source, false));
    return {scale, values[1] - scale * coder_.LevelOf(source, true)};
  }

  const Coder& coder_;
  DType dtype_;
  std::map<int, std::map<Levels, Fit>> fits_;
  // The levels of elements that depend on several.
  std::set<Levels> mixed_;
};

}  // namespace

bool DecodeCopies(const Coder& coder, const Readings& readings, MappedTensor& tensor) {
  PatchFolder folder(tensor.held.local_shape);
  Constants constants(tensor);
  int near = 0;
  const auto visit = [&](int64_t position, std::span<const double> values) {
    // What is NaN for every pass may yet be a root or a logarithm.
    if (values[0] == values[1] && IsSteady(values)) {
      folder.Add(position, constants.Of(values[0]), 0);
      return;
    }
    const Whence whence = coder.DecodeCopy(values.subspan(1), values[0], tensor.held.dtype, near);
    near = whence.source >= 0 ? whence.source : near;
    folder.Add(position, {whence.source >= 0 ? Fate::kCopied : Fate::kComputed, whence.source},
               whence.index);
  };
  const bool whole = ForEachElement(readings, visit, [&] { return folder.size() < kPatchesMax; });
  tensor.patches = std::move(folder).Finish();
  return whole;
}

bool DecodeFunctions(const Coder& coder, const Readings& readings, MappedTensor& tensor) {
  Functions functions(coder, tensor.held.dtype);
  ForEachElement(
      readings, [&](int64_t, std::span<const double> values) { functions.Learn(values); },
      [] { return true; });
  // Scales have one level, so only their digits tell where their copies are.
  const bool has_scales = std::ranges::any_of(tensor.Sources(), [&](const auto& entry) {
    return coder.LevelOf(entry.first, false) == coder.LevelOf(entry.first, true);
  });
  const std::vector<Whence> copies = has_scales ? tensor.Origins() : std::vector<Whence>();
  PatchFolder folder(tensor.held.local_shape);
  Constants constants(tensor);
  const auto visit = [&](int64_t position, std::span<const double> values) {
    if (has_scales && copies[position].source >= 0 &&
        values[0] == RoundTo(coder.RampAt(copies[position]), tensor.held.dtype)) {
      folder.Add(position, {Fate::kCopied, copies[position].source}, copies[position].index);
    } else if (IsSteady(values)) {
      folder.Add(position, constants.Of(values[0]), 0);
    } else {
      const Whence whence = functions.Locate(values);
      const Provenance from = functions.Of(whence, values);
      folder.Add(position, from, from.placed() ? whence.index : 0);
    }
  };
  const bool whole = ForEachElement(readings, visit, [&] { return folder.size() < kPatchesMax; });
  tensor.patches = std::move(folder).Finish();
  return whole;
}

}  // namespace shardcheck
