#include "harness/core/tensor/source.h"

#include <algorithm>

#include "harness/core/base/errors.h"
#include "harness/core/base/parallel.h"
#include "harness/core/tensor/gather.h"

namespace shardcheck {
namespace {

class TensorBytes : public ByteSource {
 public:
  explicit TensorBytes(Tensor tensor) : tensor_(std::move(tensor)) {}
  void Read(int64_t offset, int64_t count, char* out) const override {
    const int64_t width = Info(tensor_.dtype()).size_bytes;
    tensor_.Block(offset / width, count / width).copy(out, count);
  }

 private:
  Tensor tensor_;
};

class RowMajorBytes : public ByteSource {
 public:
  explicit RowMajorBytes(const TensorSource& source) : source_(source) {}
  void Read(int64_t offset, int64_t count, char* out) const override {
    source_.Read(offset / source_.width(), count / source_.width(), out);
  }

 private:
  const TensorSource& source_;
};

}  // namespace

void ByteSource::ReadRows(int64_t offset, int64_t rows, int64_t row_bytes, int64_t step_bytes,
                          char* out) const {
  for (int64_t row = 0; row < rows; ++row) {
    Read(offset + row * row_bytes, row_bytes, out + row * step_bytes);
  }
}

int64_t Chunk::size() const {
  int64_t count = 1;
  for (const Extent& extent : extents) count *= extent.size;
  return count;
}

std::vector<Extent> RowMajor(const Shape& shape) {
  std::vector<Extent> extents(shape.size());
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    extents[dim] = {0, shape[dim], stride};
    stride *= shape[dim];
  }
  return extents;
}

TensorSource::TensorSource(DType dtype, Shape shape, std::vector<Chunk> chunks)
    : dtype_(dtype), shape_(std::move(shape)), chunks_(std::move(chunks)) {
  std::erase_if(chunks_, [](const Chunk& chunk) { return chunk.size() == 0; });
  size_t first_cut = shape_.size();
  for (Chunk& chunk : chunks_) {
    if (chunk.extents.empty()) chunk.extents = {{0, 1, 1}};
    SHARDCHECK_ASSERT(chunk.extents.size() == chunks_.front().extents.size());
    for (size_t dim = 0; dim < std::min(first_cut, chunk.extents.size()); ++dim) {
      if (chunk.extents[dim].start > 0) first_cut = dim;
    }
  }
  sorted_dim_ = first_cut < shape_.size() ? first_cut : 0;
  for (const Chunk& chunk : chunks_) reach_ = std::max(reach_, chunk.extents[sorted_dim_].size);
  std::sort(chunks_.begin(), chunks_.end(), [&](const Chunk& a, const Chunk& b) {
    return std::tie(a.extents[sorted_dim_].start, a.extents) <
           std::tie(b.extents[sorted_dim_].start, b.extents);
  });
}

TensorSource::TensorSource(const Tensor& tensor)
    : TensorSource(tensor.dtype(), tensor.shape(),
                   {{std::make_shared<TensorBytes>(tensor), 0, {{0, tensor.size(), 1}}}}) {}

Shape TensorSource::Frame() const {
  return chunks_.empty() || chunks_.front().extents.size() == 1 ? Shape{size()} : shape_;
}

void TensorSource::ReadBox(const std::vector<Extent>& box, char* out) const {
  const Extent& along = box[sorted_dim_];
  auto chunk = std::partition_point(chunks_.begin(), chunks_.end(), [&](const Chunk& other) {
    return other.extents[sorted_dim_].start + reach_ <= along.start;
  });
  std::vector<Stride> strides;
  for (; chunk != chunks_.end() && chunk->extents[sorted_dim_].start < along.start + along.size;
       ++chunk) {
    strides.clear();
    int64_t from = 0;
    int64_t to = 0;
    for (size_t dim = 0; dim < box.size(); ++dim) {
      const Extent& held = chunk->extents[dim];
      const int64_t low = std::max(held.start, box[dim].start);
      const int64_t high = std::min(held.start + held.size, box[dim].start + box[dim].size);
      if (low >= high) break;
      from += (low - held.start) * held.stride;
      to += (low - box[dim].start) * box[dim].stride;
      strides.push_back({high - low, held.stride, box[dim].stride});
    }
    if (strides.size() < box.size()) continue;
    Gather(*chunk->bytes, chunk->offset_bytes + from * width(), strides, width(),
           out + to * width());
  }
}

// A range is the tail of one slice along `dim`, then whole slices, then the head of another. The
// dimensions of `box` before `dim` have one index, and the others are whole.
void TensorSource::ReadRange(std::vector<Extent>& box, size_t dim, int64_t start, int64_t count,
                             char* out) const {
  const Extent whole = box[dim];
  const int64_t slice = whole.stride;
  while (count > 0) {
    const bool partial = start % slice != 0 || count < slice;
    const int64_t taken = partial ? std::min(count, slice - start % slice) : count / slice * slice;
    box[dim] = {start / slice, partial ? 1 : count / slice, slice};
    if (partial) {
      ReadRange(box, dim + 1, start % slice, taken, out);
    } else {
      ReadBox(box, out);
    }
    start += taken;
    count -= taken;
    out += taken * width();
  }
  box[dim] = whole;
}

void TensorSource::Read(int64_t start, int64_t count, char* out) const {
  SHARDCHECK_ASSERT(start >= 0 && count >= 0 && start + count <= size());
  if (count == 0) return;
  std::vector<Extent> box = RowMajor(Frame());
  ReadRange(box, 0, start, count, out);
}

Tensor TensorSource::Read(int64_t start, int64_t count) const {
  std::string bytes(count * width(), '\0');
  Read(start, count, bytes.data());
  return {dtype_, {count}, std::move(bytes)};
}

Tensor TensorSource::ReadAll() const { return {dtype_, shape_, Read(0, size()).bytes()}; }

Tensor TensorSource::Stream() const {
  return Tensor::Streamed(dtype_, shape_, [source = *this](int64_t start, int64_t count) {
    return source.Read(start, count).bytes();
  });
}

int64_t TensorSource::BlockElements() const {
  // Two blocks of the least size stay in a core's cache. All workers' blocks share the budget.
  constexpr int64_t kBlockBytesMin = int64_t{256} << 10;
  constexpr int64_t kBudgetBytes = int64_t{16} << 20;
  constexpr int64_t kRunBytes = int64_t{32} << 10;
  if (chunks_.empty()) return 1;
  // The separate runs of storage that a few rows are made of.
  int64_t runs = 1;
  const std::vector<Extent>& first = chunks_.front().extents;
  const Shape frame = Frame();
  for (size_t dim = 1; dim < first.size(); ++dim) {
    runs *= first[dim].stride > first[0].stride ? frame[dim] : frame[dim] / first[dim].size;
  }
  const int64_t most = std::max(kBlockBytesMin, kBudgetBytes / WorkerCount());
  const int64_t elements = std::clamp(runs * kRunBytes, kBlockBytesMin, most) / width();
  const int64_t row = size() / frame[0];
  return row <= elements ? elements / row * row : elements;
}

const Chunk& TensorSource::ChunkAt(int64_t index) const {
  const Shape at = Unravel(index, Frame());
  const auto holder = std::find_if(chunks_.begin(), chunks_.end(), [&](const Chunk& chunk) {
    return std::equal(at.begin(), at.end(), chunk.extents.begin(), [](int64_t i, const Extent& e) {
      return i >= e.start && i < e.start + e.size;
    });
  });
  SHARDCHECK_ASSERT(holder != chunks_.end());
  return *holder;
}

TensorSource TensorSource::View(int64_t offset, const std::vector<Extent>& extents) const {
  Chunk chunk{std::make_shared<RowMajorBytes>(*this), offset * width(), extents};
  Shape shape;
  for (Extent& extent : chunk.extents) {
    extent.start = 0;
    shape.push_back(extent.size);
  }
  return {dtype_, std::move(shape), {std::move(chunk)}};
}

TensorSource TensorSource::Crop(const Chunk& chunk) const {
  std::vector<Extent> extents = RowMajor(chunk.extents.size() == 1 ? Shape{size()} : shape_);
  int64_t offset = 0;
  for (size_t dim = 0; dim < extents.size(); ++dim) {
    offset += chunk.extents[dim].start * extents[dim].stride;
    extents[dim].size = chunk.extents[dim].size;
  }
  return View(offset, extents);
}

}  // namespace shardcheck
