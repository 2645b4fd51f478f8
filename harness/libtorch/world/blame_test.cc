#include "harness/libtorch/world/test_calls.h"

namespace shardcheck::test {
namespace {

// The verdict must not depend on the schedule.
void ExpectBlame(int world, End end, const std::vector<int>& at_fault, const std::string& text,
                 const RankBody& body) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const WorldOutcome outcome = Simulate({world, seed}, body);
    SCOPED_TRACE(c10::str("seed ", seed, ": ", outcome.message));
    ASSERT_EQ(outcome.end, end);
    ASSERT_EQ(outcome.at_fault, at_fault);
    ASSERT_THAT(outcome.message, HasSubstr(text));
  }
}

TEST(SimulatedMismatch, InOp) {
  ExpectBlame(4, End::kMismatch, {2},
              "mismatched calls, at fault: rank 2\n"
              "ranks 0-1, 3: all_reduce (sum) of 3 float32 among ranks 0-3\n"
              "rank 2: barrier among ranks 0-3",
              [](const Context& context) {
                if (context.rank == 2) Barrier(context);
                AllReduce(context.backend, Blank(context))->wait();
              });
}

TEST(SimulatedMismatch, InSize) {
  ExpectBlame(3, End::kMismatch, {0}, "rank 0: gather of 4 float32 to rank 2",
              [](const Context& context) {
                Tensors inputs = {Blank(context, context.rank == 0 ? 4 : 3)};
                TensorLists outputs;
                if (context.rank == 2)
                  outputs = {Each(context, [&](int) { return Blank(context); })};
                context.backend->gather(outputs, inputs, {.rootRank = 2})->wait();
              });
}

TEST(SimulatedMismatch, InDtypeOfTheSameWidth) {
  ExpectBlame(
      3, End::kMismatch, {1}, "rank 1: all_reduce (sum) of 3 int32", [](const Context& context) {
        AllReduce(context.backend, Blank(context).to(context.rank == 1 ? at::kInt : at::kFloat))
            ->wait();
      });
}

TEST(SimulatedMismatch, InRootBlamesBothSidesOfATie) {
  ExpectBlame(2, End::kMismatch, {0, 1}, "rank 1: broadcast of 3 float32 from rank 1",
              [](const Context& context) {
                Broadcast(context.backend, Blank(context), context.rank)->wait();
              });
}

TEST(SimulatedMismatch, InReduceOpThoughNobodyWaits) {
  ExpectBlame(64, End::kMismatch, {63}, "rank 63: all_reduce (max)", [](const Context& context) {
    AllReduce(context.backend, Blank(context), context.rank == 63 ? ReduceOp::MAX : ReduceOp::SUM);
  });
}

TEST(SimulatedMismatch, InTheSplitsOfTwoRanks) {
  ExpectBlame(5, End::kMismatch, {1, 3}, "sending [3, 3, 3, 2, 3]", [](const Context& context) {
    Tensors inputs =
        Each(context, [&](int to) { return Blank(context, context.rank == 1 && to == 3 ? 2 : 3); });
    Tensors outputs = Each(context, [&](int) { return Blank(context); });
    context.backend->alltoall(outputs, inputs)->wait();
  });
}

TEST(SimulatedMismatch, InAReceiveBufferThatIsTooLarge) {
  ExpectBlame(3, End::kMismatch, {0, 1}, "rank 1: recv of 4 float32 from rank 0",
              [](const Context& context) {
                if (context.rank == 0) Send(context.backend, Blank(context), 1)->wait();
                if (context.rank == 1) Receive(context.backend, Blank(context, 4), 0)->wait();
                Barrier(context);
              });
}

TEST(SimulatedDeadlock, BlamesTheRankThatSkipsACollective) {
  ExpectBlame(4, End::kDeadlock, {3},
              "deadlock, at fault: rank 3\n"
              "ranks 0-2: waits in barrier among ranks 0-3, unanswered by rank 3\n"
              "rank 3: finished; last call: none",
              [](const Context& context) {
                if (context.rank != 3) Barrier(context);
              });
}

TEST(SimulatedDeadlock, BlamesTwoSendersAndNotThoseWaitingForThem) {
  ExpectBlame(4, End::kDeadlock, {0, 1}, "rank 0: waits in send of 3 float32 to rank 1",
              [](const Context& context) {
                if (context.rank < 2)
                  Send(context.backend, Blank(context), 1 - context.rank)->wait();
                Barrier(context);
              });
}

TEST(SimulatedDeadlock, BlamesTheRankThatTakesGroupsInAnotherOrder) {
  ExpectBlame(4, End::kDeadlock, {0}, "rank 0: waits in new_group among ranks 0-1",
              [](const Context& context) {
                if (context.rank == 0) context.group({0, 1});
                Barrier(context);
                if (context.rank == 1) context.group({0, 1});
              });
}

TEST(SimulatedDeadlock, ShowsTagsThatDiffer) {
  ExpectBlame(2, End::kDeadlock, {0, 1}, "recv of 3 float32 from any rank with tag 2",
              [](const Context& context) {
                if (context.rank == 0) Send(context.backend, Blank(context), 1, 1)->wait();
                if (context.rank == 1) Receive(context.backend, Blank(context), -1, 2)->wait();
              });
}

TEST(SimulatedDeadlock, IncludesACallThatIsNeverAnsweredOrAwaited) {
  ExpectBlame(2, End::kDeadlock, {1}, "rank 0: finished after beginning send",
              [](const Context& context) {
                if (context.rank == 0) Send(context.backend, Blank(context), 1);
              });
}

}  // namespace
}  // namespace shardcheck::test
