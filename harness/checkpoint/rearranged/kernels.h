// The loops that every element goes through, for the best instruction set that the processor has.
#pragma once

#include <cstdint>

namespace shardcheck::rearranged {

// A *print* stands for a line's values in any order, and zeros add nothing to it. It is two sums
// of 32 bits, so the prints of parts add up to that of the whole.
inline uint64_t AddPrints(uint64_t a, uint64_t b) {
  constexpr uint64_t kHigh = ~uint64_t{0} << 32;
  return ((a & kHigh) + (b & kHigh)) | ((a + b) & ~kHigh);
}

// Writes the print of each row of a matrix whose elements have `width` bytes. Unless `low` is null,
// each element's own is also added to its column's place in `low` and `high`.
void PrintRows(const char* matrix, int64_t rows, int64_t columns, int64_t width, uint64_t* prints,
               uint32_t* low, uint32_t* high);

// Whether a matrix of `rows` by `columns` elements is the transpose of the other.
bool IsTranspose(const char* matrix, const char* other, int64_t rows, int64_t columns,
                 int64_t width);

// Each rounds to nearest, with ties to even.
void Float32ToBFloat16(const char* from, int64_t count, char* to);
void Float32ToFloat16(const char* from, int64_t count, char* to);
void BFloat16ToFloat32(const char* from, int64_t count, char* to);

}  // namespace shardcheck::rearranged
