// What every kind of rank must do alike. This holds the simulator to Gloo and NCCL.

#include <array>
#include <set>
#include <thread>

#include "harness/libtorch/world/test_calls.h"

namespace shardcheck::test {
namespace {

constexpr std::array<int64_t, 3> kCounts = {0, 1, 5};

bool Selected(const char* backend) { return SelectedRanks().backend == backend; }

// Gloo's transfers read and write host memory only.
bool CanTransfer() { return !(Selected("gloo") && SelectedRanks().cuda); }

// Differs for each pair of ranks and each direction, and is often 0.
int64_t UnevenCount(int from, int to) { return (from + 2 * to) % 3; }

at::Tensor SumOfParts(const Context& context, int to, int64_t count) {
  const int world = context.world;
  return Part(context, 0, to, count) * world + 1000 * world * (world - 1) / 2;
}

TEST(Conformance, ContextDescribesTheRank) {
  OnRanks([](const Context& context) {
    EXPECT_EQ(context.backend->getRank(), context.rank);
    EXPECT_EQ(context.backend->getSize(), context.world);
    EXPECT_THAT(context.backend->getBackendName(), testing::StartsWith(SelectedRanks().backend));
    EXPECT_EQ(context.device.is_cuda(), SelectedRanks().cuda);
    Barrier(context);
  });
}

TEST(Conformance, BroadcastCopiesTheRootsTensor) {
  OnRanks([](const Context& context) {
    for (const int root : {0, context.world - 1}) {
      for (const int64_t count : kCounts) {
        const at::Tensor tensor = Part(context, context.rank, 0, count);
        Broadcast(context.backend, tensor, root)->wait();
        EXPECT_TRUE(Same(Part(context, root, 0, count), tensor));
      }
    }
  });
}

TEST(Conformance, AllReduceAndReduceSum) {
  OnRanks([](const Context& context) {
    for (const int64_t count : kCounts) {
      Tensors tensors = {Part(context, context.rank, 0, count)};
      context.backend->allreduce(tensors)->wait();
      EXPECT_TRUE(Same(SumOfParts(context, 0, count), tensors[0]));

      const int root = context.world / 2;
      tensors = {Part(context, context.rank, 0, count)};
      context.backend->reduce(tensors, {.rootRank = root})->wait();
      if (context.rank != root) continue;
      EXPECT_TRUE(Same(SumOfParts(context, 0, count), tensors[0]));
    }
  });
}

// Reduces `term(rank)` with `op`, and compares with a fold over plain numbers.
void ExpectReduction(const Context& context, ReduceOp::RedOpType op, at::ScalarType dtype,
                     int (*term)(int), int (*fold)(int, int)) {
  SCOPED_TRACE(c10::str("reduce op ", static_cast<int>(op), " on ", dtype));
  const at::TensorOptions options = at::TensorOptions(context.device).dtype(dtype);
  int expected = term(0);
  for (int rank = 1; rank < context.world; ++rank) expected = fold(expected, term(rank));
  const at::Tensor tensor = at::full({2, 2}, term(context.rank), options);
  AllReduce(context.backend, tensor, op)->wait();
  EXPECT_TRUE(Same(at::full({2, 2}, expected, options), tensor));
}

TEST(Conformance, ArithmeticReductionsInEachDtype) {
  OnRanks([](const Context& context) {
    const auto term = [](int rank) { return rank < 4 ? (rank + 1) % 3 + 1 : 1; };
    for (const auto dtype :
         {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kInt, at::kLong, at::kByte}) {
      ExpectReduction(context, ReduceOp::SUM, dtype, term, [](int a, int b) { return a + b; });
      ExpectReduction(context, ReduceOp::PRODUCT, dtype, term, [](int a, int b) { return a * b; });
      ExpectReduction(context, ReduceOp::MIN, dtype, term,
                      [](int a, int b) { return a < b ? a : b; });
      ExpectReduction(context, ReduceOp::MAX, dtype, term,
                      [](int a, int b) { return a < b ? b : a; });
    }
    const at::Tensor tensor = Part(context, context.rank);
    AllReduce(context.backend, tensor, ReduceOp::AVG)->wait();
    EXPECT_TRUE(tensor.allclose(SumOfParts(context, 0, 3) / context.world));
  });
}

TEST(Conformance, BitwiseReductions) {
  if (Selected("nccl")) GTEST_SKIP() << "NCCL has no bitwise reductions";
  OnRanks([](const Context& context) {
    const auto term = [](int rank) { return 0x101 + 6 * rank; };
    ExpectReduction(context, ReduceOp::BAND, at::kInt, term, [](int a, int b) { return a & b; });
    ExpectReduction(context, ReduceOp::BOR, at::kInt, term, [](int a, int b) { return a | b; });
    ExpectReduction(context, ReduceOp::BXOR, at::kInt, term, [](int a, int b) { return a ^ b; });
  });
}

TEST(Conformance, AllGatherInBothForms) {
  OnRanks([](const Context& context) {
    for (const int64_t count : kCounts) {
      const at::Tensor expected =
          at::cat(Each(context, [&](int from) { return Part(context, from, 0, count); }));
      Tensors inputs = {Part(context, context.rank, 0, count)};
      TensorLists outputs = {Each(context, [&](int) { return Blank(context, count); })};
      context.backend->allgather(outputs, inputs)->wait();
      EXPECT_TRUE(Same(expected, at::cat(outputs[0])));

      at::Tensor output = Blank(context, count * context.world);
      context.backend->_allgather_base(output, inputs[0])->wait();
      EXPECT_TRUE(Same(expected, output));
    }
  });
}

TEST(Conformance, AllGatherIntoColumnsAndInPlace) {
  OnRanks([](const Context& context) {
    const at::Tensor rows = at::stack(Each(context, [&](int from) { return Part(context, from); }));
    const at::Tensor columns = Blank(context, 3 * context.world).view({3, -1});
    Tensors inputs = {Part(context, context.rank)};
    TensorLists outputs = {columns.unbind(1)};
    context.backend->allgather(outputs, inputs)->wait();
    EXPECT_TRUE(Same(rows.t(), columns));

    at::Tensor whole = Blank(context, 3 * context.world);
    at::Tensor own = whole.narrow(0, 3 * context.rank, 3).copy_(inputs[0]);
    context.backend->_allgather_base(whole, own)->wait();
    EXPECT_TRUE(Same(rows.flatten(), whole));
  });
}

TEST(Conformance, ReduceScatterInBothForms) {
  OnRanks([](const Context& context) {
    for (const int64_t count : kCounts) {
      TensorLists inputs = {
          Each(context, [&](int to) { return Part(context, context.rank, to, count); })};
      at::Tensor input = at::cat(inputs[0]);
      Tensors outputs = {Blank(context, count)};
      context.backend->reduce_scatter(outputs, inputs)->wait();
      EXPECT_TRUE(Same(SumOfParts(context, context.rank, count), outputs[0]));

      at::Tensor output = Blank(context, count);
      context.backend->_reduce_scatter_base(output, input, {.reduceOp = ReduceOp::MAX})->wait();
      EXPECT_TRUE(Same(Part(context, context.world - 1, context.rank, count), output));
    }
  });
}

TEST(Conformance, GatherUndoesScatter) {
  OnRanks([](const Context& context) {
    const int root = context.world - 1;
    for (const int64_t count : kCounts) {
      TensorLists sent;
      TensorLists returned;
      if (context.rank == root) {
        sent = {Each(context, [&](int to) { return Part(context, root, to, count); })};
        returned = {Each(context, [&](int) { return Blank(context, count); })};
      }
      Tensors own = {Blank(context, count)};
      context.backend->scatter(own, sent, {.rootRank = root})->wait();
      EXPECT_TRUE(Same(Part(context, root, context.rank, count), own[0]));
      context.backend->gather(returned, own, {.rootRank = root})->wait();
      if (context.rank != root) continue;
      EXPECT_TRUE(Same(at::cat(sent[0]), at::cat(returned[0])));
    }
  });
}

at::Tensor PartsFor(const Context& context) {
  return at::cat(Each(context, [&](int from) { return Part(context, from, context.rank); }));
}

TEST(Conformance, AllToAllOfLists) {
#ifdef SHARDCHECK_GLOO_LACKS_ALLTOALL
  if (Selected("gloo")) GTEST_SKIP() << "this LibTorch's Gloo exchanges no lists";
#endif
  OnRanks([](const Context& context) {
    Tensors inputs = Each(context, [&](int to) { return Part(context, context.rank, to); });
    Tensors outputs = Each(context, [&](int) { return Blank(context); });
    context.backend->alltoall(outputs, inputs)->wait();
    EXPECT_TRUE(Same(PartsFor(context), at::cat(outputs)));
  });
}

TEST(Conformance, AllToAllWithEqualRuns) {
  OnRanks([](const Context& context) {
    at::Tensor input =
        at::cat(Each(context, [&](int to) { return Part(context, context.rank, to); }));
    at::Tensor output = Blank(context, input.numel());
    std::vector<int64_t> equal;
    context.backend->alltoall_base(output, input, equal, equal)->wait();
    EXPECT_TRUE(Same(PartsFor(context), output));
  });
}

TEST(Conformance, AllToAllWithUnevenAndEmptyRuns) {
  OnRanks([](const Context& context) {
    const auto rows = [&](int from, int to) {
      return Part(context, from, to, 2 * UnevenCount(from, to)).view({UnevenCount(from, to), 2});
    };
    std::vector<int64_t> sent;
    std::vector<int64_t> received;
    for (int peer = 0; peer < context.world; ++peer) {
      sent.push_back(UnevenCount(context.rank, peer));
      received.push_back(UnevenCount(peer, context.rank));
    }
    at::Tensor input = at::cat(Each(context, [&](int to) { return rows(context.rank, to); }));
    const at::Tensor expected =
        at::cat(Each(context, [&](int from) { return rows(from, context.rank); }));
    at::Tensor output = at::zeros_like(expected);
    context.backend->alltoall_base(output, input, received, sent)->wait();
    EXPECT_TRUE(Same(expected, output));
  });
}

TEST(Conformance, TransfersArriveInOrder) {
  if (!CanTransfer()) GTEST_SKIP() << "Gloo cannot send CUDA tensors";
  OnRanks([](const Context& context) {
    const int rank = context.rank;
    for (const int turn : {0, 1, 2}) {
      const at::Tensor tensor = Blank(context, kCounts[turn]);
      if (rank > 0) {
        Receive(context.backend, tensor, rank - 1)->wait();
        EXPECT_TRUE(Same(Part(context, rank - 1, turn, kCounts[turn]), tensor));
      }
      if (rank + 1 == context.world) continue;
      Send(context.backend, Part(context, rank, turn, kCounts[turn]), rank + 1)->wait();
    }
  });
}

TEST(Conformance, TagsAndAnySourceChooseTheSend) {
  if (!CanTransfer() || Selected("nccl")) GTEST_SKIP() << "needs tags and any-source receives";
  OnRanks([](const Context& context) {
    if (context.rank > 0) {
      const WorkPtr first = Send(context.backend, Part(context, context.rank, 1), 0, 1);
      Send(context.backend, Part(context, context.rank, 2), 0, 2)->wait();
      first->wait();
      return;
    }
    std::set<int> sources;
    for (int i = 1; i < context.world; ++i) {
      const at::Tensor tensor = Blank(context);
      const WorkPtr work = Receive(context.backend, tensor, -1, 2);
      work->wait();
      const int source = work->sourceRank();
      sources.insert(source);
      EXPECT_TRUE(Same(Part(context, source, 2), tensor));
      Receive(context.backend, tensor, source, 1)->wait();
      EXPECT_TRUE(Same(Part(context, source, 1), tensor));
    }
    EXPECT_EQ(std::ssize(sources), context.world - 1);
  });
}

TEST(Conformance, WorkMayBeAwaitedInAnyOrderOrPolled) {
  OnRanks([](const Context& context) {
    const at::Tensor sum = Part(context, context.rank);
    const at::Tensor copy = Part(context, context.rank, 1);
    const WorkPtr first = AllReduce(context.backend, sum);
    const WorkPtr second = Broadcast(context.backend, copy, 0);
    while (!second->isCompleted()) std::this_thread::yield();
    second->wait();
    first->wait();
    EXPECT_TRUE(Same(SumOfParts(context, 0, 3), sum));
    EXPECT_TRUE(Same(Part(context, 0, 1), copy));
  });
}

TEST(Conformance, SubGroupsNumberTheirOwnMembers) {
  OnRanks([](const Context& context) {
    std::vector<int> members;
    for (int rank = context.rank % 2; rank < context.world; rank += 2) members.push_back(rank);
    const Group group = context.group(members);
    EXPECT_EQ(group.get(), context.group(members).get());
    EXPECT_EQ(group->getRank(), context.rank / 2);
    const at::Tensor tensor = Part(context, context.rank);
    Broadcast(group, tensor, group->getSize() - 1)->wait();
    EXPECT_TRUE(Same(Part(context, members.back()), tensor));
    Barrier(context);
  });
}

TEST(Conformance, ParametersAndInferenceTensorsAreWrittenInPlace) {
  OnRanks([](const Context& context) {
    const at::Tensor parameter = Part(context, context.rank).requires_grad_();
    Broadcast(context.backend, parameter, 0)->wait();
    EXPECT_TRUE(Same(Part(context, 0), parameter));
    EXPECT_TRUE(parameter.is_leaf());

    const c10::InferenceMode inference;
    const at::Tensor tensor = Part(context, context.rank);
    AllReduce(context.backend, tensor)->wait();
    EXPECT_TRUE(Same(SumOfParts(context, 0, 3), tensor));
  });
}

TEST(Conformance, BadArgumentsRaiseAndLeaveTheGroupUsable) {
  OnRanks(SelectedRanks().worlds.back(), [](const Context& context) {
    const Group& all = context.backend;
    at::Tensor input = Blank(context);
    at::Tensor too_long = Blank(context, 4 * context.world);
    at::Tensor doubles = Blank(context, 3 * context.world).to(at::kDouble);
    std::vector<int64_t> splits(context.world, 7);
    EXPECT_THROW(Broadcast(all, input, context.world), c10::Error);
    EXPECT_THROW(AllReduce(all, at::Tensor()), c10::Error);
    EXPECT_THROW(Send(all, input, context.rank), c10::Error);
    EXPECT_THROW(all->_allgather_base(too_long, input), c10::Error);
    EXPECT_THROW(all->_allgather_base(doubles, input), c10::Error);
    EXPECT_THROW(all->alltoall_base(too_long, input, splits, splits), c10::Error);
    EXPECT_THROW(context.group({}), c10::Error);
    EXPECT_THROW(context.group({context.rank, context.world}), c10::Error);
    Barrier(context);
  });
}

TEST(Conformance, LedgerNamesEachCallWithRanksOfTheWorld) {
  if (SelectedRanks().world_max < 3) GTEST_SKIP() << "needs 3 ranks";
  const WorldOutcome outcome = RunOnRanks(3, [](const Context& context) {
    AllReduce(context.backend, Blank(context, 4), ReduceOp::MAX)->wait();
    if (context.rank > 0) Broadcast(context.group({1, 2}), Blank(context).to(at::kLong), 1)->wait();
  });
  ASSERT_TRUE(outcome.ok()) << outcome.message;
  const std::vector<LedgerEntry> expected = {
      {"all_reduce", "world", {0, 1, 2}, -1, 4, "float32", "max"},
      {"new_group", "1,2", {1, 2}},
      {"broadcast", "1,2", {1, 2}, 2, 3, "int64"}};
  EXPECT_EQ(outcome.ranks[1].calls, expected);
}

}  // namespace
}  // namespace shardcheck::test
