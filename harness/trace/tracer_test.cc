#include "harness/trace/tracer.h"

#include <rapidcheck.h>

#include <cmath>

#include "harness/trace/row_orders.h"
#include "tests/unit/expect.h"
#include "tests/unit/maps.h"

namespace shardcheck {
namespace {

int64_t Between(int64_t low, int64_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1));
}

// Replaces some of `tensors` by a fusion, a split, a transposition, a permutation or a padding.
void Convert(std::vector<Origins>& tensors) {
  Origins& one = tensors[Between(0, std::ssize(tensors) - 1)];
  const int64_t rows = one.shape[0];
  const int64_t kind = Between(0, 5);
  if (kind == 0 && &one != &tensors.back() && one.shape[1] == tensors.back().shape[1]) {
    one = one.Above(tensors.back());
    tensors.pop_back();
  } else if (kind == 1 && rows > 1) {
    const int64_t cut = Between(1, rows - 1);
    tensors.push_back(std::exchange(one, one.Slice(0, cut)).Slice(cut, rows - cut));
  } else if (kind == 2) {
    one = one.Transposed();
  } else if (kind == 3) {
    Shape order(rows);
    for (int64_t i = 0; i < rows; ++i) order[i] = std::exchange(order[Between(0, i)], i);
    one = one.Rows(order);
  } else if (const auto orders = RotaryOrders(rows, 4, rows); kind == 4 && !orders.empty()) {
    one = one.Rows(orders[0].rows);
  } else {
    one = one.Slice(0, rows + Between(1, 3), Between(0, 1) == 0 ? kZeroed : kLeftAlone);
  }
}

TabledLoad RandomLoad() {
  const std::vector dtypes = {DType::kFloat32,    DType::kBFloat16,   DType::kFloat16,
                              DType::kFloat8E4M3, DType::kFloat8E5M2, DType::kInt8,
                              DType::kUInt8,      DType::kInt64};
  const DType dtype = dtypes[Between(0, std::ssize(dtypes) - 1)];
  TabledLoad load;
  std::vector<Origins> tensors;
  const int64_t width = Between(1, 6);
  for (int64_t left = Between(1, 4); left > 0; --left)
    tensors.push_back(
        load.AddSource(fmt::format("layers.{}.w", left), {Between(1, 12), width}, dtype));
  if (dtype == DType::kFloat32 && Between(0, 1) == 0) load.dtype = DType::kBFloat16;
  for (int64_t left = Between(0, 8); left > 0; --left) Convert(tensors);
  const int64_t world = Between(1, 8);
  for (const Origins& tensor : tensors) {
    const std::string key = fmt::format("renamed{}.{}", Between(0, 9), &tensor - tensors.data());
    const int64_t parts = Between(1, world);
    const int64_t each = (tensor.shape[0] + parts - 1) / parts;
    for (int rank = 0; rank < world; ++rank)
      load.Put(rank, key, tensor.Slice(rank % parts * each, each));
  }
  return load;
}

TEST(Tracer, RecoversRandomCompositionsExactly) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    TabledLoad load = rc::gen::exec(RandomLoad)(rc::Random(seed), rc::kNominalSize).value();
    const TraceMap map = load.Map(seed);
    const TraceMap stored = DecodeMap(EncodeMap(map));
    ASSERT_EQ(map.world, std::ssize(load.ranks)) << "seed " << seed;
    for (int rank = 0; rank < map.world; ++rank) {
      for (auto [key, origins] : load.ranks[rank]) {
        const MappedTensor& tensor = *map.Find(rank, key);
        ASSERT_EQ(tensor.Count(Fate::kZero), std::ranges::count(origins.elements, kZeroed)) << seed;
        ASSERT_EQ(tensor.Count(Fate::kUnwritten), std::ranges::count(origins.elements, kLeftAlone))
            << seed;
        std::ranges::replace(origins.elements, kZeroed, kLeftAlone);
        ASSERT_EQ(tensor.Origins(), origins.elements) << "seed " << seed;
        ASSERT_EQ(stored.Find(rank, key)->patches, tensor.patches) << "seed " << seed;
      }
    }
  }
}

TEST(Tracer, NeedsThreeLoadsForCopiesAndFoldsATransposeIntoOnePatch) {
  TabledLoad load;
  load.Put(0, "t", load.AddSource("w", {90, 70}, DType::kBFloat16).Transposed());
  EXPECT_EQ(load.Map().tensors[0].patches.size(), 1);
  EXPECT_EQ(load.loads, 3);
}

Provenance ProvenanceOf(DType dtype, const std::function<double(double)>& change) {
  TabledLoad load;
  const Origins origins = load.AddSource("w", {6, 5}, dtype).Transposed();
  load.Put(0, "t", origins);
  load.change = [&](const std::string&, double x) { return change(x); };
  const MappedTensor tensor = load.Map().tensors[0];
  EXPECT_EQ(tensor.patches.size(), 1);
  EXPECT_TRUE(!tensor.patches[0].from.placed() || tensor.Origins() == origins.elements);
  return tensor.patches[0].from;
}

TEST(Tracer, FollowsElementsThatAreChanged) {
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    EXPECT_EQ(ProvenanceOf(dtype, [](double x) { return x - 1; }),
              (Provenance{Fate::kAffine, 0, 1, -1}));
    EXPECT_EQ(ProvenanceOf(dtype, [](double x) { return -2 * x; }),
              (Provenance{Fate::kAffine, 0, -2, 0}));
    EXPECT_EQ(ProvenanceOf(dtype, [](double x) { return std::exp(x); }).fate, Fate::kDerived);
    EXPECT_EQ(ProvenanceOf(dtype, [](double x) { return x * x; }).fate, Fate::kComputed);
    EXPECT_EQ(ProvenanceOf(dtype, [](double) { return 0.5; }).fate, Fate::kConstant);
  }
  EXPECT_EQ(
      ProvenanceOf(DType::kFloat32, [](double x) { return RoundTo(x, DType::kFloat16); }).fate,
      Fate::kRounded);
}

TEST(Tracer, NamesWhatAComputedTensorDependsOn) {
  TabledLoad load;
  load.Put(0, "copy", load.AddSource("a", {3}));
  load.Put(0, "square", load.AddSource("b", {4}).Slice(0, 3));
  load.change = [](const std::string& key, double x) { return key == "copy" ? x : x * x; };
  const TraceMap map = load.Map();
  EXPECT_EQ(map.tensors[1].depends_on, std::vector{1});
  EXPECT_EQ(map.sources[1].idle_dim, 0);
}

TEST(Tracer, RefusesALoadThatDiffersFromOneTimeToTheNext) {
  TabledLoad load;
  load.Put(0, "t", load.AddSource("w", {4}));
  load.change = [&](const std::string&, double x) { return x + load.loads % 2; };
  EXPECT_EQ(std::get<NoMap>(load.TryTrace()).why, NoMap::Why::kNotFixed);
}

TEST(StoredMap, IsRefusedIfAPartLeavesItsTensor) {
  TabledLoad load;
  load.Put(0, "t", load.AddSource("w", {4}));
  Json stored = EncodeMap(load.Map());
  stored["tensors"][0]["parts"][0]["start"][1] = 1;
  EXPECT_REFUSED("lies outside", DecodeMap(stored));
}

}  // namespace
}  // namespace shardcheck
