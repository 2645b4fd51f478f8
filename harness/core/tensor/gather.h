#pragma once

#include <cstdint>
#include <vector>

#include "harness/core/tensor/source.h"

namespace shardcheck {

// One dimension of a strided copy. Strides count elements, and none is negative.
struct Stride {
  int64_t count;
  int64_t from;
  int64_t to;
};

// Copies elements of `width` bytes from `source` to `out`. It reads straight into `out` where both
// sides are contiguous, and otherwise in long runs that it then spreads in memory.
void Gather(const ByteSource& source, int64_t offset_bytes, std::vector<Stride> strides,
            int64_t width, char* out);

}  // namespace shardcheck
