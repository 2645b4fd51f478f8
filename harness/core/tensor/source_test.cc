#include "harness/core/tensor/source.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

// Each 4-byte element holds its own position in storage.
class PositionBytes : public ByteSource {
 public:
  void Read(int64_t offset, int64_t count, char* out) const override {
    auto* elements = reinterpret_cast<int32_t*>(out);
    std::iota(elements, elements + count / 4, offset / 4);
  }
};

// Cuts a box at random, and stores each piece with its dimensions in any order, gaps and repeats.
void DrawChunks(std::mt19937& random, std::vector<Extent> box, int cuts,
                std::vector<Chunk>& chunks) {
  if (Extent& cut = box[random() % box.size()]; cuts > 0 && cut.size > 1) {
    const int64_t end = cut.start + cut.size;
    cut.size = 1 + static_cast<int64_t>(random() % (cut.size - 1));
    DrawChunks(random, box, cuts - 1, chunks);
    cut = {cut.start + cut.size, end - cut.start - cut.size};
    return DrawChunks(random, box, cuts - 1, chunks);
  }
  std::vector<size_t> order(box.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (random() % 2 == 0) std::shuffle(order.begin(), order.end(), random);
  int64_t stride = 1;
  for (const size_t dim : order) {
    stride += Shape{0, 0, 0, 1, 600}[random() % 5];
    box[dim].stride = random() % 10 == 0 ? 0 : stride;
    stride *= box[dim].size;
  }
  chunks.push_back({std::make_shared<PositionBytes>(), 4 * std::ssize(chunks), box});
}

TEST(TensorSource, ReadsAnyRangeAsIndexingEachElementDoes) {
  for (int seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    Shape shape(1 + random() % 3);
    for (int64_t& size : shape) size = 1 + static_cast<int64_t>(random() % 9);
    if (seed % 50 == 0) shape = {250, 200};
    std::vector<Chunk> chunks;
    DrawChunks(random, RowMajor(shape), seed % 4, chunks);
    const TensorSource source(DType::kInt32, shape, chunks);
    const auto start = static_cast<int64_t>(random() % (source.size() / 4 + 1));
    const Tensor read = source.Read(start, (source.size() - start) * 9 / 10);
    for (int64_t i = 0; i < read.size(); ++i) {
      const Chunk& chunk = source.ChunkAt(start + i);
      const Shape at = Unravel(start + i, shape);
      int64_t position = chunk.offset_bytes / 4;
      for (size_t dim = 0; dim < at.size(); ++dim) {
        position += (at[dim] - chunk.extents[dim].start) * chunk.extents[dim].stride;
      }
      ASSERT_EQ(read.At(i).real(), position) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace shardcheck
