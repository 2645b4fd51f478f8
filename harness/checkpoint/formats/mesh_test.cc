#include "harness/checkpoint/formats/mesh.h"

#include <numeric>
#include <random>

#include "harness/checkpoint/formats/coverage.h"
#include "harness/core/tensor/values.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

TEST(PlaceInRegion, PutsBackWhatOwnedRegionTakesOut) {
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto upto = [&](int most) { return 1 + static_cast<int64_t>(random() % most); };
    const Tensor whole = GenerateValues(seed, "w", DType::kFloat32, {upto(20), upto(6)});
    OnMesh layout;
    for (int64_t axis = 0, axes = upto(3); axis < axes; ++axis) {
      layout.mesh.push_back(upto(3));
      layout.placements.push_back(upto(4) == 1 ? Placement() : Shard{upto(2) - 1, upto(3)});
    }
    std::vector<Chunk> chunks;
    for (int64_t rank = 0; rank < ElementCount(layout.mesh); ++rank) {
      layout.coordinate = Unravel(rank, layout.mesh);
      const Region region = OwnedRegion(layout, whole.shape(), {}).value();
      const Tensor local = Extract(whole, region);
      if (local.size() == 0) continue;
      const Chunk stored{TensorSource(local).chunks()[0].bytes, 0, RowMajor(local.shape())};
      const std::vector<Chunk> boxes = PlaceInRegion(region, stored, 4).value();
      chunks.insert(chunks.end(), boxes.begin(), boxes.end());
    }
    const Entry entry = Cover("w", TypeOf(whole.dtype()), whole.shape(), chunks);
    ASSERT_TRUE(entry.tensor() != nullptr) << "seed " << seed;
    for (const TensorSource& copy : entry.tensor()->copies) {
      ASSERT_TRUE(copy.ReadAll() == whole) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace shardcheck
