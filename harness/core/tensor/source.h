#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "harness/core/tensor/tensor.h"

namespace shardcheck {

// Bytes that any thread may read at any offset: a file, memory, or values computed on demand.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  // Requires a range of whole elements that the source has. Throws BadInput if a file fails.
  virtual void Read(int64_t offset, int64_t count, char* out) const = 0;
  // Reads `rows` runs of `row_bytes` that follow each other, to places `step_bytes` apart.
  virtual void ReadRows(int64_t offset, int64_t rows, int64_t row_bytes, int64_t step_bytes,
                        char* out) const;
  // The file that the bytes come from, or empty.
  virtual std::string name() const { return {}; }
};

// One dimension of a chunk: where it lies in the whole, and its stride in storage, in elements.
struct Extent {
  int64_t start = 0;
  int64_t size = 0;
  int64_t stride = 1;

  bool operator==(const Extent&) const = default;
  bool operator<(const Extent& other) const {
    return std::tie(start, size, stride) < std::tie(other.start, other.size, other.stride);
  }
};

// A box of a tensor, and where its values are stored. A chunk with one extent is a run of the
// flattened tensor, whatever the tensor's shape.
struct Chunk {
  std::shared_ptr<const ByteSource> bytes;
  int64_t offset_bytes = 0;
  std::vector<Extent> extents;
  // Negative where no rank is known.
  int rank = -1;

  int64_t size() const;
};

// The extents of a whole row-major tensor.
std::vector<Extent> RowMajor(const Shape& shape);

// A tensor that is read a range at a time, in row-major order, however it is stored and sharded.
// Reading needs no memory beyond the caller's buffer, and any thread may do it.
class TensorSource {
 public:
  // Requires chunks with equally many extents that cover the shape exactly once.
  TensorSource(DType dtype, Shape shape, std::vector<Chunk> chunks);
  // Copies the tensor.
  explicit TensorSource(const Tensor& tensor);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return ElementCount(shape_); }
  int64_t width() const { return Info(dtype_).size_bytes; }
  // None is empty.
  const std::vector<Chunk>& chunks() const { return chunks_; }

  void Read(int64_t start, int64_t count, char* out) const;
  // A range, as a tensor of one dimension.
  Tensor Read(int64_t start, int64_t count) const;
  Tensor ReadAll() const;
  // All of it, as a streamed tensor.
  Tensor Stream() const;

  // How many elements to read at a time, so that the reads of its storage are not tiny.
  int64_t BlockElements() const;
  // The chunk that holds the element at a row-major position.
  const Chunk& ChunkAt(int64_t index) const;

  // Like torch.as_strided on the row-major values; it ignores the extents' starts. This source
  // must outlive the view, and stay where it is.
  TensorSource View(int64_t offset, const std::vector<Extent>& extents) const;
  // The view of the box that `chunk` covers, which may be a chunk of another tensor of this shape.
  TensorSource Crop(const Chunk& chunk) const;

 private:
  Shape Frame() const;
  void ReadBox(const std::vector<Extent>& box, char* out) const;
  void ReadRange(std::vector<Extent>& box, size_t dim, int64_t start, int64_t count,
                 char* out) const;

  DType dtype_;
  // Chunks are sorted by their start along this dimension, and none is longer than `reach_`.
  uint8_t sorted_dim_ = 0;
  int64_t reach_ = 0;
  Shape shape_;
  std::vector<Chunk> chunks_;
};

}  // namespace shardcheck
