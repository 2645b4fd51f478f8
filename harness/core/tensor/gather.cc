#include "harness/core/tensor/gather.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

namespace shardcheck {
namespace {

constexpr int64_t kStagingBytes = int64_t{128} << 10;
// Reading this many unwanted bytes costs about as much as one more system call.
constexpr int64_t kGapBytesMax = 2048;
// Shorter rows are copied from a staging buffer faster than the system places them one by one.
constexpr int64_t kScatteredBytesMin = 1024;

template <size_t kWidth>
void SpreadLine(const char* from, const Stride& line, char* to) {
  for (int64_t i = 0; i < line.count; ++i) {
    std::memcpy(to + i * line.to * kWidth, from + i * line.from * kWidth, kWidth);
  }
}

void Spread(const char* from, std::span<const Stride> strides, int64_t width, char* to) {
  const Stride& outer = strides.front();
  if (strides.size() > 1) {
    for (int64_t i = 0; i < outer.count; ++i) {
      Spread(from + i * outer.from * width, strides.subspan(1), width, to + i * outer.to * width);
    }
  } else if (outer.from == 1 && outer.to == 1) {
    std::memcpy(to, from, outer.count * width);
  } else {
    const auto line = width == 1   ? SpreadLine<1>
                      : width == 2 ? SpreadLine<2>
                      : width == 4 ? SpreadLine<4>
                      : width == 8 ? SpreadLine<8>
                                   : SpreadLine<16>;
    line(from, outer, to);
  }
}

struct Gathering {
  const ByteSource& source;
  int64_t width;
  char* staging;

  // Cuts the outermost dimension until a part is one run, or is dense and small enough to stage.
  void Copy(int64_t offset_bytes, std::span<Stride> strides, char* out) const {
    while (!strides.empty() && strides.front().count == 1) strides = strides.subspan(1);
    if (strides.empty()) return source.Read(offset_bytes, width, out);
    Stride& outer = strides.front();
    if (strides.size() == 1 && outer.from == 1 && outer.to == 1) {
      return source.Read(offset_bytes, outer.count * width, out);
    }
    if (const Stride& row = strides.back(); strides.size() == 2 && row.from == 1 && row.to == 1 &&
                                            outer.from == row.count &&
                                            row.count * width >= kScatteredBytesMin) {
      return source.ReadRows(offset_bytes, outer.count, row.count * width, outer.to * width, out);
    }
    int64_t inner_bytes = width;
    for (const Stride& stride : strides.subspan(1)) {
      inner_bytes += (stride.count - 1) * stride.from * width;
    }
    const int64_t step_bytes = outer.from * width;
    const bool stages = inner_bytes <= kStagingBytes && step_bytes - inner_bytes <= kGapBytesMax;
    const int64_t count = outer.count;
    int64_t batch = 1;
    if (stages) batch = step_bytes == 0 ? count : 1 + (kStagingBytes - inner_bytes) / step_bytes;
    for (int64_t first = 0; first < count; first += batch) {
      const int64_t from = offset_bytes + first * step_bytes;
      char* const to = out + first * outer.to * width;
      outer.count = std::min(batch, count - first);
      if (outer.count == 1) {
        Copy(from, strides.subspan(1), to);
      } else {
        source.Read(from, (outer.count - 1) * step_bytes + inner_bytes, staging);
        Spread(staging, strides, width, to);
      }
    }
    outer.count = count;
  }
};

}  // namespace

void Gather(const ByteSource& source, int64_t offset_bytes, std::vector<Stride> strides,
            int64_t width, char* out) {
  std::erase_if(strides, [](const Stride& stride) { return stride.count == 1; });
  std::sort(strides.begin(), strides.end(),
            [](const Stride& a, const Stride& b) { return a.from > b.from; });
  for (size_t dim = strides.size(); dim-- > 1;) {
    Stride& outer = strides[dim - 1];
    const Stride& inner = strides[dim];
    if (outer.from != inner.count * inner.from || outer.to != inner.count * inner.to) continue;
    outer = {outer.count * inner.count, inner.from, inner.to};
    strides.erase(strides.begin() + static_cast<int>(dim));
  }
  alignas(64) std::array<char, kStagingBytes> staging;
  Gathering{source, width, staging.data()}.Copy(offset_bytes, strides, out);
}

}  // namespace shardcheck
