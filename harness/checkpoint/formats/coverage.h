#pragma once

#include <string>
#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"

namespace shardcheck {

// Makes the entry for a tensor from the chunks that ranks saved. Chunks of the same box are
// replicas. The content is a DamagedTensor if they leave a hole or overlap in any other way. Throws
// BadInput for a chunk outside the shape. Requires a checked shape, and chunks that either all have
// the shape's dimensions or are all runs.
Entry Cover(std::string key, const ElementType& type, const Shape& shape, std::vector<Chunk> chunks,
            std::string layout = "");

// Runs that follow each other in one long vector, as XLA FSDP and ZeRO flatten parameters.
class FlatBuffer {
 public:
  // Takes a chunk of one extent, and ignores its start.
  void Append(Chunk run);
  int64_t size() const { return size_; }
  // Adds `count` elements from `start` to `chunks`, as runs of a tensor that begin at `to`. Throws
  // BadInput if the buffer ends before them.
  void Slice(int64_t start, int64_t count, int64_t to, int64_t width,
             std::vector<Chunk>& chunks) const;

 private:
  std::vector<Chunk> runs_;
  int64_t size_ = 0;
};

}  // namespace shardcheck
