#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shardcheck {

// A temporary file for values that are too large to keep in memory. It has no name in any folder,
// so it ends with this object, or with the process, however that ends. Methods throw Unavailable.
class Spool {
 public:
  Spool();
  ~Spool();
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;

  int64_t size() const { return size_; }
  // Where another process of this user can open it, while this object lives.
  std::string path() const;

  void Append(std::string_view bytes);
  // Requires a range that has been appended.
  std::string Read(int64_t offset, int64_t count) const;

 private:
  int descriptor_;
  int64_t size_ = 0;
};

}  // namespace shardcheck
