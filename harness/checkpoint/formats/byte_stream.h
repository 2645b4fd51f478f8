#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "harness/checkpoint/formats/file.h"

namespace shardcheck {

// Reads the start of a range in order, for a header whose length shows only at its end. Gigabytes
// may follow it. All methods throw BadInput, which calls the header `what`.
class ByteStream {
 public:
  // `range` must outlive it.
  ByteStream(const FileRange& range, const char* what, int64_t bytes_max)
      : range_(range), what_(what), bytes_max_(bytes_max) {}

  int64_t position() const { return position_; }

  // Valid until the next call.
  std::string_view Take(uint64_t count);
  // A little-endian number of up to 8 bytes.
  uint64_t Unsigned(size_t width);
  // As many bytes as the number of `width` bytes before them says.
  std::string_view Counted(size_t width) { return Take(Unsigned(width)); }
  // Without its newline.
  std::string Line();

 private:
  const FileRange& range_;
  const char* what_;
  int64_t bytes_max_;
  int64_t position_ = 0;
  std::string buffer_;
  std::string_view window_;
};

}  // namespace shardcheck
