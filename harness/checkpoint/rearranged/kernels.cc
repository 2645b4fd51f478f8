// Most loops here are plain, and are left to the compiler to vectorise for each instruction set.

#include "harness/checkpoint/rearranged/kernels.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

// Highway compiles the rest of this file once for each instruction set. These add only build time.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "harness/checkpoint/rearranged/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardcheck::rearranged::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename Word>
HWY_INLINE Word WordAt(const char* bytes, int64_t index) {
  Word word;
  std::memcpy(&word, bytes + index * sizeof(Word), sizeof(Word));
  return word;
}

template <typename Word>
HWY_INLINE void SetWord(char* bytes, int64_t index, Word word) {
  std::memcpy(bytes + index * sizeof(Word), &word, sizeof(Word));
}

HWY_INLINE uint32_t Stir(uint32_t word) {
  word *= 0x9E3779B1;
  return word ^ (word >> 15);
}

// An element is `kParts` words. The columns' sums are read and written once for `kRows` rows.
template <typename Word, int kParts, int kRows, bool kColumns>
void SumRows(const char* HWY_RESTRICT matrix, int64_t columns, uint64_t* prints,
             uint32_t* HWY_RESTRICT low, uint32_t* HWY_RESTRICT high) {
  uint32_t sums[kRows] = {};
  uint32_t squares[kRows] = {};
  for (int64_t i = 0; i < columns; ++i) {
    uint32_t down = 0;
    uint32_t squares_down = 0;
    for (int row = 0; row < kRows; ++row) {
      uint32_t hash = 0;
      for (int part = 0; part < kParts; ++part)
        hash = Stir(hash + WordAt<Word>(matrix, (row * columns + i) * kParts + part));
      sums[row] += hash;
      squares[row] += hash * hash;
      down += hash;
      squares_down += hash * hash;
    }
    if constexpr (kColumns) {
      low[i] += down;
      high[i] += squares_down;
    }
  }
  for (int row = 0; row < kRows; ++row) prints[row] = uint64_t{squares[row]} << 32 | sums[row];
}

template <typename Word, int kParts>
void SumMatrix(const char* matrix, int64_t rows, int64_t columns, uint64_t* prints, uint32_t* low,
               uint32_t* high) {
  constexpr int kTogether = 4;
  for (int64_t row = 0; row < rows;) {
    const bool together = low != nullptr && row + kTogether <= rows;
    const auto sum = together         ? SumRows<Word, kParts, kTogether, true>
                     : low != nullptr ? SumRows<Word, kParts, 1, true>
                                      : SumRows<Word, kParts, 1, false>;
    sum(matrix + row * columns * kParts * sizeof(Word), columns, prints + row, low, high);
    row += together ? kTogether : 1;
  }
}

void SumAnyMatrix(const char* matrix, int64_t rows, int64_t columns, int64_t width,
                  uint64_t* prints, uint32_t* low, uint32_t* high) {
  const auto sum = width == 1   ? SumMatrix<uint8_t, 1>
                   : width == 2 ? SumMatrix<uint16_t, 1>
                   : width == 4 ? SumMatrix<uint32_t, 1>
                   : width == 8 ? SumMatrix<uint32_t, 2>
                                : SumMatrix<uint32_t, 4>;
  sum(matrix, rows, columns, prints, low, high);
}

// Compares a square whose rows are one cache line each, in squares whose rows are 16 bytes each.
// Interleaving the two halves of a square's rows, once for each bit of its side, transposes it.
template <typename Word>
bool IsSquareTranspose(const char* matrix, const char* other, int64_t rows, int64_t columns) {
  constexpr int kLine = 64 / sizeof(Word);
#if HWY_TARGET == HWY_SCALAR || HWY_HAVE_SCALABLE
  for (int64_t i = 0; i < kLine * kLine; ++i) {
    if (WordAt<Word>(matrix, i / kLine * columns + i % kLine) !=
        WordAt<Word>(other, i % kLine * rows + i / kLine))
      return false;
  }
  return true;
#else
  constexpr int kSide = 16 / sizeof(Word);
  const hn::CappedTag<Word, kLine> wide;
  // Each small square is transposed where it lies.
  alignas(64) Word turned[kLine][kLine];
  for (int top = 0; top < kLine; top += kSide) {
    const Word* ours = reinterpret_cast<const Word*>(matrix) + top * columns;
    for (size_t left = 0; left < kLine; left += hn::Lanes(wide)) {
      hn::Vec<decltype(wide)> now[kSide];
      hn::Vec<decltype(wide)> next[kSide];
      for (int i = 0; i < kSide; ++i) now[i] = hn::LoadU(wide, ours + i * columns + left);
      for (int bit = 1; bit < kSide; bit *= 2) {
        for (int i = 0; i < kSide / 2; ++i) {
          next[2 * i] = hn::InterleaveLower(wide, now[i], now[i + kSide / 2]);
          next[2 * i + 1] = hn::InterleaveUpper(wide, now[i], now[i + kSide / 2]);
        }
        for (int i = 0; i < kSide; ++i) now[i] = next[i];
      }
      for (int i = 0; i < kSide; ++i) hn::Store(now[i], wide, &turned[top + i][left]);
    }
  }
  const hn::Full128<Word> tag;
  auto differences = hn::Zero(tag);
  for (int i = 0; i < kLine; ++i) {
    const Word* theirs = reinterpret_cast<const Word*>(other) + i * rows;
    for (int j = 0; j < kLine; j += kSide) {
      const auto ours = hn::Load(tag, &turned[j + i % kSide][i / kSide * kSide]);
      differences = hn::Or(differences, hn::Xor(ours, hn::LoadU(tag, theirs + j)));
    }
  }
  return hn::AllTrue(tag, hn::Eq(differences, hn::Zero(tag)));
#endif
}

bool CompareTransposed(const char* matrix, const char* other, int64_t rows, int64_t columns,
                       int64_t width) {
  const auto square = width == 1   ? IsSquareTranspose<uint8_t>
                      : width == 2 ? IsSquareTranspose<uint16_t>
                                   : IsSquareTranspose<uint32_t>;
  const int64_t side = 64 / width;
  const int64_t square_rows = width <= 4 ? rows / side * side : 0;
  const int64_t square_columns = columns / side * side;
  // A band of rows at a time, so that both matrices are walked along a few cache lines.
  constexpr int64_t kBandRows = 512;
  for (int64_t top = 0; top < square_rows; top += kBandRows) {
    for (int64_t j = 0; j < square_columns; j += side) {
      for (int64_t i = top; i < std::min(top + kBandRows, square_rows); i += side) {
        const char* theirs = other + (j * rows + i) * width;
        const char* ours = matrix + (i * columns + j) * width;
        for (int64_t k = 0; k < side; ++k) {
          __builtin_prefetch(ours + (k + side) * columns * width);
          __builtin_prefetch(theirs + (k * rows + side) * width);
        }
        if (!square(ours, theirs, rows, columns)) return false;
      }
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < square_rows ? square_columns : 0; j < columns; ++j) {
      if (std::memcmp(matrix + (i * columns + j) * width, other + (j * rows + i) * width, width))
        return false;
    }
  }
  return true;
}

void NarrowToBFloat16(const char* HWY_RESTRICT from, int64_t count, char* HWY_RESTRICT to) {
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = WordAt<uint32_t>(from, i);
    const uint32_t rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    SetWord<uint16_t>(to, i, (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC0 : rounded);
  }
}

void NarrowToFloat16(const char* HWY_RESTRICT from, int64_t count, char* HWY_RESTRICT to) {
  constexpr uint32_t kLeastNormal = 113 << 23;
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = WordAt<uint32_t>(from, i);
    const uint32_t magnitude = bits & 0x7FFFFFFF;
    // Below the normal range, the digits with their leading one are shifted further.
    const bool is_small = magnitude < kLeastNormal;
    const uint32_t digits = is_small ? (magnitude & 0x7FFFFF) | 0x800000 : magnitude - (112 << 23);
    const uint32_t shift = is_small ? std::min<uint32_t>(126 - (magnitude >> 23), 31) : 13;
    const uint32_t rounded =
        (digits + (0x7FFFFFFF >> (32 - shift)) + (digits >> shift & 1)) >> shift;
    const uint32_t half = magnitude > 0x7F800000 ? 0x7E00 : std::min<uint32_t>(rounded, 0x7C00);
    SetWord<uint16_t>(to, i, (bits >> 16 & 0x8000) | half);
  }
}

void WidenBFloat16(const char* HWY_RESTRICT from, int64_t count, char* HWY_RESTRICT to) {
  for (int64_t i = 0; i < count; ++i) SetWord(to, i, uint32_t{WordAt<uint16_t>(from, i)} << 16);
}

}  // namespace shardcheck::rearranged::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardcheck::rearranged {

HWY_EXPORT(SumAnyMatrix);
HWY_EXPORT(CompareTransposed);
HWY_EXPORT(NarrowToBFloat16);
HWY_EXPORT(NarrowToFloat16);
HWY_EXPORT(WidenBFloat16);

void PrintRows(const char* matrix, int64_t rows, int64_t columns, int64_t width, uint64_t* prints,
               uint32_t* low, uint32_t* high) {
  HWY_DYNAMIC_DISPATCH(SumAnyMatrix)(matrix, rows, columns, width, prints, low, high);
}

bool IsTranspose(const char* matrix, const char* other, int64_t rows, int64_t columns,
                 int64_t width) {
  return HWY_DYNAMIC_DISPATCH(CompareTransposed)(matrix, other, rows, columns, width);
}

void Float32ToBFloat16(const char* from, int64_t count, char* to) {
  HWY_DYNAMIC_DISPATCH(NarrowToBFloat16)(from, count, to);
}

void Float32ToFloat16(const char* from, int64_t count, char* to) {
  HWY_DYNAMIC_DISPATCH(NarrowToFloat16)(from, count, to);
}

void BFloat16ToFloat32(const char* from, int64_t count, char* to) {
  HWY_DYNAMIC_DISPATCH(WidenBFloat16)(from, count, to);
}

}  // namespace shardcheck::rearranged
#endif
