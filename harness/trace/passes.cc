#include "harness/trace/passes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "harness/core/tensor/values.h"
#include "harness/trace/key_names.h"

namespace shardcheck {
namespace {

constexpr int64_t kStreamedElements = 4 << 20;
// This many times more numbers than elements, so that what is no copy seldom spells one.
constexpr double kSpareNumbers = 16;

// The values that stand for digits. None is poison or, but for a boolean, zero.
struct Alphabet {
  int64_t radix() const { return std::ssize(values); }
  // -1 for a value that is none of them.
  int64_t SymbolOf(double value) const {
    if (symbols.empty()) {
      const double symbol = value - values.front();
      const bool is_one = symbol >= 0 && value <= values.back() && symbol == std::floor(symbol);
      return is_one ? static_cast<int64_t>(symbol) : -1;
    }
    const int symbol = symbols[std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16];
    return symbol >= 0 && values[symbol] == value ? symbol : -1;
  }

  std::vector<double> values;
  // So many of them, from the first on, are of the size of weights.
  int64_t tame = 0;
  // For floats, by their bits in bfloat16.
  std::vector<int16_t> symbols;
};

Alphabet FloatAlphabet(int mantissa_bits, int exponents, bool positive) {
  constexpr int kTameExponents = 4;
  Alphabet alphabet = {.symbols = std::vector<int16_t>(1 << 16, -1)};
  for (int e = 0; e < exponents; ++e) {
    // 0 to -3, then 1 to 3, then -4 and below.
    const int exponent = e < kTameExponents ? -e : e < 7 ? e - 3 : 3 - e;
    for (int i = 0; i < (positive ? 1 : 2) << mantissa_bits; ++i) {
      const double digits = (1 << mantissa_bits) + i % (1 << mantissa_bits);
      const double value =
          std::ldexp(i >> mantissa_bits == 0 ? digits : -digits, exponent - mantissa_bits);
      alphabet.symbols[std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16] =
          static_cast<int16_t>(alphabet.radix());
      alphabet.values.push_back(value);
    }
    if (e < kTameExponents) alphabet.tame = alphabet.radix();
  }
  return alphabet;
}

Alphabet IntegerAlphabet(int first, int count) {
  Alphabet alphabet = {.tame = count};
  for (int i = 0; i < count; ++i) alphabet.values.push_back(first + i);
  return alphabet;
}

enum AlphabetName : uint8_t { kWide, kPositive, kE4M3, kE5M2, kByte, kInteger, kBoolean };

const Alphabet& AlphabetNamed(int name) {
  static const std::vector<Alphabet> alphabets = {
      FloatAlphabet(7, 16, false), FloatAlphabet(7, 16, true), FloatAlphabet(3, 8, false),
      FloatAlphabet(2, 8, false),  IntegerAlphabet(1, 63),     IntegerAlphabet(129, 4096),
      IntegerAlphabet(0, 2)};
  return alphabets[name];
}

AlphabetName AlphabetFor(const SourceTensor& source) {
  const DTypeInfo& info = Info(source.dtype);
  if (info.family == Family::kBool) return kBoolean;
  if (info.family < Family::kFloat) return info.size_bytes == 1 ? kByte : kInteger;
  if (info.size_bytes == 1) return info.mantissa_bits == 3 ? kE4M3 : kE5M2;
  return StaysPositive(source.key) ? kPositive : kWide;
}

std::string WriteDoubles(const std::vector<double>& values, DType dtype) {
  const size_t width = Info(dtype).size_bytes;
  if (dtype != DType::kFloat32 && dtype != DType::kBFloat16) {
    Tensor block(dtype, {std::ssize(values)});
    for (int64_t i = 0; i < block.size(); ++i) block.Set(i, values[i]);
    return block.bytes();
  }
  std::string bytes(values.size() * width, '\0');
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t bits =
        std::bit_cast<uint32_t>(static_cast<float>(RoundTo(values[i], dtype))) >> (32 - 8 * width);
    std::memcpy(&bytes[i * width], &bits, width);
  }
  return bytes;
}

}  // namespace

std::vector<double> ReadDoubles(const Tensor& tensor, int64_t start, int64_t count) {
  const Tensor block(tensor.dtype(), {count}, tensor.Block(start, count));
  const char* bytes = block.bytes().data();
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; ++i) {
    uint32_t bits = 0;
    if (tensor.dtype() == DType::kFloat32) {
      std::memcpy(&bits, bytes + 4 * i, 4);
      values[i] = std::bit_cast<float>(bits);
    } else if (tensor.dtype() == DType::kBFloat16) {
      std::memcpy(&bits, bytes + 2 * i, 2);
      values[i] = std::bit_cast<float>(bits << 16);
    } else {
      values[i] = block.At(i).real();
    }
  }
  return values;
}

double RoundTo(double value, DType dtype) {
  if (dtype == DType::kFloat32) return static_cast<float>(value);
  if (dtype == DType::kBFloat16) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    return std::bit_cast<float>((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
  }
  const DTypeInfo& info = Info(dtype);
  return info.family == Family::kFloat ? DecodeFloat(EncodeFloat(value, info), info) : value;
}

std::vector<SourceTensor> SourcesOf(const Report& state) {
  std::vector<SourceTensor> sources;
  std::map<size_t, size_t> positions;
  const std::vector<Holding>& all = state.holdings();
  const std::vector<size_t> ties = state.Ties();
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i].role == Role::kObject || all[i].role == Role::kTransient) continue;
    if (const auto [at, is_new] = positions.try_emplace(ties[i], sources.size()); is_new) {
      sources.push_back({all[i].key, all[i].dtype, all[i].shape});
    } else {
      sources[at->second].tied.push_back(all[i].key);
    }
  }
  for (const auto& [holding, source] : positions) {
    const Holding* scales = MayBeQuantized(all[holding]) ? FindScales(all[holding], all) : nullptr;
    const auto found = scales == nullptr ? positions.end() : positions.find(ties[scales - &all[0]]);
    if (found != positions.end()) sources[source].scales = static_cast<int>(found->second);
  }
  return sources;
}

Coder::Coder(std::vector<SourceTensor> sources, uint64_t seed)
    : sources_(std::move(sources)), seed_(Scramble(seed)), is_scales_(sources_.size()) {
  int64_t total = 0;
  for (int i = 0; i < std::ssize(sources_); ++i) {
    const SourceTensor& source = sources_[i];
    const int alphabet = AlphabetFor(source);
    auto series = std::ranges::find(series_, alphabet, &Series::alphabet);
    if (series == series_.end()) series = series_.insert(series, {alphabet});
    series_of_.push_back(static_cast<int>(series - series_.begin()));
    series->members.push_back(i);
    series->starts.push_back(series->size);
    starts_.push_back(series->size);
    series->size += source.size();
    global_starts_.push_back(total);
    total += source.size();
    if (source.scales >= 0) is_scales_[source.scales] = true;
  }
  global_starts_.push_back(total);
  large_ = total >= kStreamedElements;
  number_bits_ = static_cast<int>(std::bit_width(static_cast<uint64_t>(total)));
  digit_count_ = 2;
  for (const Series& series : series_) {
    const auto radix = static_cast<double>(AlphabetNamed(series.alphabet).radix());
    while (std::pow(radix, digit_count_) < kSpareNumbers * static_cast<double>(series.size))
      ++digit_count_;
  }
}

// Each digit is offset by a hash of the one before it, so that no pass is nearly constant.
int64_t Coder::Symbol(Whence whence, int digit) const {
  const auto radix =
      static_cast<uint64_t>(AlphabetNamed(series_[series_of_[whence.source]].alphabet).radix());
  uint64_t number = starts_[whence.source] + whence.index;
  uint64_t symbol = number % radix;
  for (int i = 0; i < digit; ++i) symbol = ((number /= radix) + Scramble(symbol) % radix) % radix;
  return static_cast<int64_t>(symbol);
}

double Coder::FreshAt(Whence whence) const {
  const Alphabet& alphabet = AlphabetNamed(series_[series_of_[whence.source]].alphabet);
  const uint64_t hash = Scramble(seed_ + global_starts_[whence.source] + whence.index);
  const auto tame = static_cast<uint32_t>(alphabet.tame);
  uint32_t symbol = static_cast<uint32_t>(hash) % tame;
  if (symbol == Symbol(whence, 0)) symbol = (symbol + 1) % tame;
  const double value = alphabet.values[symbol];
  const DType dtype = sources_[whence.source].dtype;
  if (dtype == DType::kBFloat16 || Info(dtype).mantissa_bits <= 7) return value;
  // The last digit is set, so that no narrower format holds the value.
  const uint32_t low = (static_cast<uint32_t>(hash >> 48) | 1)
                       << (dtype == DType::kFloat16 ? 13 : 0);
  return std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(value)) | (low & 0xFFFF));
}

Whence Coder::DecodeCopy(std::span<const double> digits, double fresh, DType dtype,
                         int near) const {
  for (size_t tried = 0; tried < series_.size(); ++tried) {
    const Series& series = series_[(series_of_[near] + tried) % series_.size()];
    const Alphabet& alphabet = AlphabetNamed(series.alphabet);
    const int64_t radix = alphabet.radix();
    int64_t number = 0;
    int64_t weight = 1;
    for (int64_t i = 0, before = 0; i < std::ssize(digits) && number >= 0; ++i) {
      const int64_t symbol = alphabet.SymbolOf(digits[i]);
      int64_t digit = symbol - (i == 0 ? 0 : static_cast<int64_t>(Scramble(before) % radix));
      digit += digit < 0 ? radix : 0;
      number = symbol < 0 ? -1 : number + digit * weight;
      weight = std::min(weight * radix, series.size);
      before = symbol;
    }
    if (number < 0 || number >= series.size) continue;
    Whence whence = {near, number - starts_[near]};
    if (tried > 0 || whence.index < 0 ||
        whence.index >= global_starts_[near + 1] - global_starts_[near]) {
      const size_t at = std::ranges::upper_bound(series.starts, number) - series.starts.begin() - 1;
      whence = {series.members[at], number - series.starts[at]};
    }
    const double sent = FreshAt(whence);
    if (fresh == sent || fresh == RoundTo(sent, dtype)) return whence;
  }
  return {};
}

State Coder::Make(const std::function<double(Whence)>& value, int only) const {
  State state;
  for (int i = 0; i < std::ssize(sources_); ++i) {
    if (only >= 0 && i != only) continue;
    const SourceTensor& source = sources_[i];
    const auto read = [value, i, dtype = source.dtype](int64_t start, int64_t count) {
      std::vector<double> values(count);
      for (int64_t j = 0; j < count; ++j) values[j] = value({i, start + j});
      return WriteDoubles(values, dtype);
    };
    const Tensor tensor = large_ ? Tensor::Streamed(source.dtype, source.shape, read)
                                 : Tensor(source.dtype, source.shape, read(0, source.size()));
    state.push_back({source.key, tensor, ""});
    for (const std::string& key : source.tied) state.push_back({key, tensor, source.key});
  }
  return state;
}

State Coder::Fresh() const {
  return Make([this](Whence whence) { return FreshAt(whence); });
}

State Coder::Digit(int digit) const {
  return Make([this, digit](Whence whence) {
    return AlphabetNamed(series_[series_of_[whence.source]].alphabet).values[Symbol(whence, digit)];
  });
}

double Coder::LevelOf(int source, bool high) const {
  if (high || is_scales_[source]) return 1;
  const int alphabet = series_[series_of_[source]].alphabet;
  if (alphabet == kBoolean) return 0;
  return alphabet == kPositive || Info(sources_[source].dtype).family == Family::kUnsigned ? 2 : -1;
}

State Coder::Level(bool high) const {
  return Make([this, high](Whence whence) { return LevelOf(whence.source, high); });
}

uint64_t Coder::BitsOf(Whence whence) const {
  const uint64_t number = global_starts_[whence.source] + whence.index;
  const uint64_t check = (Scramble(number) << kCountBits) | (number_bits_ - std::popcount(number));
  return number | (check % (1 << kCheckBits)) << number_bits_;
}

State Coder::Bit(int bit) const {
  return Make([this, bit](Whence whence) {
    return LevelOf(whence.source, (BitsOf(whence) >> bit & 1) != 0);
  });
}

Whence Coder::DecodeBits(uint64_t bits) const {
  const auto number = static_cast<int64_t>(bits % (uint64_t{1} << number_bits_));
  if (number >= global_starts_.back()) return {};
  const auto at = std::ranges::upper_bound(global_starts_, number) - 1;
  const Whence whence = {static_cast<int>(at - global_starts_.begin()), number - *at};
  return BitsOf(whence) == bits ? whence : Whence();
}

double Coder::RampAt(Whence whence) const {
  const SourceTensor& source = sources_[whence.source];
  if (series_[series_of_[whence.source]].alphabet != kWide || source.shape.empty())
    return FreshAt(whence);
  const auto share = [](int64_t part, int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  const int64_t columns = source.shape.back();
  const double fall =
      3 * share(whence.index, source.size()) + 2 * share(whence.index % columns, columns);
  return RoundTo(static_cast<float>(FreshAt(whence) * std::exp2(-fall)), source.dtype);
}

State Coder::Ramp() const {
  return Make([this](Whence whence) { return RampAt(whence); });
}

State Coder::Varied(int source, const std::function<bool(int64_t)>& chosen) const {
  const int alphabet = series_[series_of_[source]].alphabet;
  const auto value = [this, alphabet, chosen](Whence whence) {
    const double ramp = RampAt(whence);
    if (!chosen(whence.index)) return ramp;
    if (alphabet == kBoolean) return 1 - ramp;
    if (alphabet >= kByte) return static_cast<double>(static_cast<int64_t>(ramp) ^ 0x55);
    return alphabet == kPositive ? 4 * ramp + 4 : -4 * ramp - std::copysign(4, ramp);
  };
  return Make(value, source);
}

}  // namespace shardcheck
