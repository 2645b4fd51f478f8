#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "harness/checkpoint/formats/file.h"

namespace shardcheck {

// Decompresses ranges into temporary files that have no name, so that their tensors can be read in
// any order without being held in memory. Any thread may use it.
//
// A result goes by the name of the compressed file, and outlasts the decompressor. Both methods
// throw BadInput.
class Decompressor {
 public:
  FileRange Zstd(const FileRange& compressed);
  // A raw deflate stream, as a zip holds it, that must give `size` bytes.
  FileRange Inflate(const FileRange& compressed, uint64_t size);

 private:
  struct Spill {
    std::shared_ptr<const File> file;
    int descriptor = -1;
    int64_t size = 0;

    void Append(std::string_view bytes);
  };

  Spill& SpillFor(const FileRange& compressed);

  std::mutex mutex_;
  std::map<const File*, Spill> spills_;
};

}  // namespace shardcheck
