#include "harness/checkpoint/formats/coverage.h"

#include <algorithm>

namespace shardcheck {
namespace {

bool BoxBefore(const Chunk& a, const Chunk& b) {
  return std::lexicographical_compare(a.extents.begin(), a.extents.end(), b.extents.begin(),
                                      b.extents.end(), [](const Extent& x, const Extent& y) {
                                        return std::tie(x.start, x.size) <
                                               std::tie(y.start, y.size);
                                      });
}

// Looks for an element that no box holds, or that two do, by sweeping one dimension at a time.
class CoverageSweep {
 public:
  CoverageSweep(const Shape& shape, const Shape& frame, int64_t boxes)
      : shape_(shape), frame_(frame), at_(frame.size()), steps_left_(1'000'000 + 1024 * boxes) {}

  // Empty if all is well. `boxes` are those that hold the position fixed before `dim`.
  std::string Problem(std::vector<const Chunk*> boxes, size_t dim) {
    steps_left_ -= std::ssize(boxes) + 1;
    if (steps_left_ < 0) throw BadInput("its shards are too irregular to check for holes");
    found_hole_ = boxes.empty();
    if (found_hole_) return fmt::format("its shards leave a hole at {}", Position(dim));
    if (dim == frame_.size()) {
      if (boxes.size() == 1) return {};
      return fmt::format("its shards in {} and {} overlap at {}", FileOf(*boxes[0]),
                         FileOf(*boxes[1]), Position(dim));
    }
    const auto start = [&](const Chunk* box) { return box->extents[dim].start; };
    const auto end = [&](const Chunk* box) { return start(box) + box->extents[dim].size; };
    std::sort(boxes.begin(), boxes.end(), [&](auto a, auto b) { return start(a) < start(b); });
    std::vector<const Chunk*> active;
    auto next = boxes.begin();
    for (int64_t at = 0; at < frame_[dim];) {
      std::erase_if(active, [&](const Chunk* box) { return end(box) <= at; });
      while (next != boxes.end() && start(*next) <= at) active.push_back(*next++);
      at_[dim] = at;
      if (std::string problem = Problem(active, dim + 1); !problem.empty()) return problem;
      at = next == boxes.end() ? frame_[dim] : start(*next);
      for (const Chunk* box : active) at = std::min(at, end(box));
    }
    return {};
  }

  bool found_hole() const { return found_hole_; }

 private:
  static std::string FileOf(const Chunk& chunk) { return fs::path(chunk.bytes->name()).filename(); }

  std::string Position(size_t fixed_dims) {
    std::fill(at_.begin() + static_cast<int>(fixed_dims), at_.end(), 0);
    return Describe(frame_ == shape_ ? at_ : Unravel(at_[0], shape_));
  }

  const Shape& shape_;
  const Shape& frame_;
  Shape at_;
  int64_t steps_left_;
  bool found_hole_ = false;
};

void RequireInside(const Chunk& chunk, const Shape& frame) {
  SHARDCHECK_ASSERT(chunk.extents.size() == frame.size());
  for (size_t dim = 0; dim < frame.size(); ++dim) {
    const Extent& extent = chunk.extents[dim];
    if (extent.start < 0 || extent.size > frame[dim] || extent.start > frame[dim] - extent.size) {
      throw BadInput(fmt::format("a shard has {} indices from {} in dimension {}, whose size is {}",
                                 extent.size, extent.start, dim, frame[dim]));
    }
  }
}

}  // namespace

Entry Cover(std::string key, const ElementType& type, const Shape& shape, std::vector<Chunk> chunks,
            std::string layout) {
  std::erase_if(chunks, [](const Chunk& chunk) { return chunk.size() == 0; });
  const bool flat = !chunks.empty() && chunks.front().extents.size() == 1;
  const Shape frame = flat ? Shape{ElementCount(shape)} : shape;
  for (const Chunk& chunk : chunks) ForKey(key, [&] { RequireInside(chunk, frame); });
  std::sort(chunks.begin(), chunks.end(), [](const Chunk& a, const Chunk& b) {
    return BoxBefore(a, b) || (!BoxBefore(b, a) && a.rank < b.rank);
  });
  // Each box is the first of its replicas.
  std::vector<const Chunk*> boxes;
  std::vector<size_t> replicas;
  for (const Chunk& chunk : chunks) {
    if (boxes.empty() || BoxBefore(*boxes.back(), chunk)) {
      boxes.push_back(&chunk);
      replicas.push_back(0);
    }
    ++replicas.back();
  }
  if (ElementCount(shape) > 0) {
    CoverageSweep sweep(shape, frame, std::ssize(boxes));
    std::string problem = ForKey(key, [&] { return sweep.Problem(boxes, 0); });
    if (!problem.empty()) {
      return {std::move(key), DamagedTensor{&type, shape, std::move(problem), sweep.found_hole()}};
    }
  }
  StoredTensor tensor{&type, {}, std::move(layout)};
  const size_t copies = boxes.empty() ? 1 : *std::max_element(replicas.begin(), replicas.end());
  if (copies * boxes.size() > 1024 * (chunks.size() + 1)) {
    throw BadInput(fmt::format("'{}' has far more replicas of one shard than of the others", key));
  }
  tensor.copies.reserve(copies);
  for (size_t copy = 0; copy < copies; ++copy) {
    std::vector<Chunk> chosen;
    chosen.reserve(boxes.size());
    for (size_t i = 0; i < boxes.size(); ++i) chosen.push_back(boxes[i][copy % replicas[i]]);
    tensor.copies.emplace_back(type.dtype, shape, std::move(chosen));
  }
  return {std::move(key), std::move(tensor)};
}

void FlatBuffer::Append(Chunk run) {
  SHARDCHECK_ASSERT(run.extents.size() == 1);
  run.extents[0].start = size_;
  size_ += run.extents[0].size;
  if (size_ > INT64_MAX / 64) throw BadInput("the size of its flat parameters overflows");
  runs_.push_back(std::move(run));
}

void FlatBuffer::Slice(int64_t start, int64_t count, int64_t to, int64_t width,
                       std::vector<Chunk>& chunks) const {
  if (start < 0 || count > size_ || start > size_ - count) {
    throw BadInput(fmt::format(
        "it needs {} values from offset {}, but its shards have {}: are the files from one save?",
        count, start, size_));
  }
  auto run = std::partition_point(runs_.begin(), runs_.end(), [&](const Chunk& other) {
    return other.extents[0].start + other.extents[0].size <= start;
  });
  for (; run != runs_.end() && run->extents[0].start < start + count; ++run) {
    const Extent& held = run->extents[0];
    const int64_t low = std::max(start, held.start);
    const int64_t high = std::min(start + count, held.start + held.size);
    chunks.push_back({run->bytes,
                      run->offset_bytes + (low - held.start) * held.stride * width,
                      {{to + low - start, high - low, held.stride}},
                      run->rank});
  }
}

}  // namespace shardcheck
