#include "harness/checkpoint/formats/byte_stream.h"

#include <algorithm>
#include <cstring>

#include "harness/checkpoint/formats/bounds.h"

namespace shardcheck {

std::string_view ByteStream::Take(uint64_t count) {
  constexpr uint64_t kBufferBytes = 64 << 10;
  if (count > window_.size()) {
    const auto left = static_cast<uint64_t>(range_.size - position_);
    if (count > left) {
      throw BadInput(fmt::format("it is cut short or damaged: its {} has no end", what_));
    }
    if (static_cast<int64_t>(count) + position_ > bytes_max_) {
      throw BadInput(fmt::format("its {} is over the limit of {} bytes", what_, bytes_max_));
    }
    buffer_ = range_.Read(position_, std::min(left, std::max(count, kBufferBytes)), what_);
    window_ = buffer_;
  }
  const std::string_view bytes = window_.substr(0, count);
  window_.remove_prefix(count);
  position_ += static_cast<int64_t>(count);
  return bytes;
}

uint64_t ByteStream::Unsigned(size_t width) {
  uint64_t value = 0;
  std::memcpy(&value, Take(width).data(), width);
  return value;
}

std::string ByteStream::Line() {
  std::string line;
  for (char c = Take(1)[0]; c != '\n'; c = Take(1)[0]) {
    line += c;
    if (line.size() > kKeyBytesMax) {
      throw BadInput(fmt::format("its {} has a name without an end", what_));
    }
  }
  return line;
}

}  // namespace shardcheck
