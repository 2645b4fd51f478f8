#include "harness/core/compare/compare.h"
#include "harness/core/compare/explain.h"
#include "harness/core/tensor/values.h"
#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

// Several blocks long, and cut by none at the end of a row.
Tensor LongTable() { return GenerateValues(1, "table", DType::kFloat32, {701, 301}); }

// Notes the most elements that were ever asked for at once.
Tensor Watched(const Tensor& tensor, int64_t& most) {
  return Tensor::Streamed(tensor.dtype(), tensor.shape(), [&most, tensor](auto start, auto count) {
    most = std::max(most, count);
    return tensor.Block(start, count);
  });
}

TEST(StreamedTensor, ReadsAsTheTensorThatWasSpooled) {
  const auto spool = std::make_shared<Spool>();
  spool->Append("odd");
  const Tensor table = LongTable();
  const Tensor spooled = MoveToSpool(table, spool);
  EXPECT_EQ(spooled.place().offset_bytes, 64);
  for (const int64_t index : {211000, 0, 1023, 1024, 5})
    EXPECT_EQ(spooled.At(index), table.At(index));
  EXPECT_TRUE(spooled == table);
  EXPECT_TRUE(spooled.bytes() == table.bytes());
  EXPECT_TRUE(StreamValues(1, "table", DType::kFloat32, table.shape()) == table);
}

TEST(StreamedTensor, AChangedCopyLeavesTheSpoolAlone) {
  const Tensor spooled = MoveToSpool(VectorOf({1, 2, 3}), std::make_shared<Spool>());
  Tensor changed = spooled;
  changed.Set(1, 9);
  EXPECT_EQ(ValuesOf(changed), (Values{1, 9, 3}));
  EXPECT_EQ(changed.place().spool, nullptr);
  EXPECT_EQ(ValuesOf(spooled), (Values{1, 2, 3}));
}

TEST(StreamedTensor, IsCutCastAndComparedAsInMemoryWithoutBeingReadWhole) {
  const Tensor table = LongTable();
  int64_t most = 0;
  const Tensor streamed = Watched(table, most);
  for (const Layout& layout :
       {RowShard(1, 3), Layout(OnMesh{{2}, Shape{1}, {Shard{1}}}), Layout(FlatRun{77}),
        Layout(OnMesh{{2, 2}, Shape{1, 0}, {Shard{0, 2}, Shard{0}}})}) {
    const Region region = OwnedRegion(layout, table.shape(), {100000}).value();
    EXPECT_TRUE(Extract(streamed, region) == Extract(table, region)) << Describe(layout);
  }
  EXPECT_TRUE(Cast(streamed, DType::kFloat64) == Cast(table, DType::kFloat64));
  Tensor wrong = table;
  wrong.Set(70000, 8);
  wrong.Set(200000, 16);
  const Difference difference = Compare(streamed, wrong, {});
  EXPECT_EQ(difference.count, 2);
  EXPECT_EQ(difference.worst_index, 200000);
  EXPECT_TRUE(HidesSwappedShards(streamed, {0, 4}));
  EXPECT_LT(most, table.size() / 3);
}

TEST(StreamedTensor, IsExplainedWithoutBeingReadWhole) {
  const Tensor table = LongTable();
  int64_t most = 0;
  const Tensor streamed = Watched(table, most);
  const auto part = [&](int rank) { return OwnedRegion(RowShard(rank, 3), table.shape(), {}); };
  const Piece piece{{1}, part(1).value(), Extract(streamed, part(0).value())};
  EXPECT_EQ(ExplainDifference(streamed, piece, {}, {}),
            "should hold rows 234-467, but holds rows 0-233");
  EXPECT_LT(most, table.size() / 3);
}

}  // namespace
}  // namespace shardcheck
