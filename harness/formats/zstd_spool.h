#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "harness/formats/file.h"

namespace shardcheck {

// Decompresses ranges into temporary files that have no name, so that their tensors can be read in
// any order without being held in memory. Any thread may use it.
class ZstdSpool {
 public:
  // The result goes by the name of the compressed file, and outlasts the spool. Throws BadInput.
  FileRange Decompress(const FileRange& compressed);

 private:
  struct Spill {
    std::shared_ptr<const File> file;
    int descriptor = -1;
    int64_t size = 0;
  };

  std::mutex mutex_;
  std::map<const File*, Spill> spills_;
};

}  // namespace shardcheck
