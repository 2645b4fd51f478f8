#include <ATen/Parallel.h>

#include <future>
#include <set>
#include <thread>

#include "harness/libtorch/world/test_calls.h"

namespace shardcheck::test {
namespace {

// The order in which ranks make their calls, and in which rank 0 hears from the others.
std::vector<int> Schedule(uint64_t seed) {
  std::vector<int> order;
  SimOptions options{.world = 4, .seed = seed};
  options.observer = [&](int rank, const LedgerEntry&) { order.push_back(rank); };
  const WorldOutcome outcome = Simulate(options, [&](const Context& context) {
    Barrier(context);
    if (context.rank > 0) Send(context.backend, Blank(context), 0)->wait();
    for (int i = 1; context.rank == 0 && i < context.world; ++i) {
      const WorkPtr work = Receive(context.backend, Blank(context), -1);
      work->wait();
      order.push_back(work->sourceRank());
    }
  });
  EXPECT_EQ(outcome.message, "");
  return order;
}

TEST(Simulation, TheSeedDecidesTheSchedule) {
  std::set<std::vector<int>> schedules;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    EXPECT_EQ(Schedule(seed), Schedule(seed)) << "seed " << seed;
    schedules.insert(Schedule(seed));
  }
  EXPECT_GT(schedules.size(), 15U);
}

TEST(Simulation, AReadBeforeWaitSeesStaleData) {
  OnRanks(3, [](const Context& context) {
    const at::Tensor tensor = Part(context, context.rank);
    const WorkPtr work = Broadcast(context.backend, tensor, 0);
    // Every rank has now begun the broadcast, so only the missing wait holds it back.
    Barrier(context);
    EXPECT_TRUE(Same(Part(context, context.rank), tensor));
    work->wait();
    EXPECT_TRUE(Same(Part(context, 0), tensor));
  });
}

TEST(Simulation, ListsMayHoldUnevenParts) {
  OnRanks([](const Context& context) {
    const auto part = [&](int rank) { return Part(context, rank, 0, rank % 3); };
    Tensors own = {part(context.rank)};
    TensorLists all = {Each(context, [&](int rank) { return Blank(context, rank % 3); })};
    context.backend->allgather(all, own)->wait();
    EXPECT_TRUE(Same(at::cat(Each(context, part)), at::cat(all[0])));
    context.backend->reduce_scatter(own, all)->wait();
    EXPECT_TRUE(Same(part(context.rank) * context.world, own[0]));
  });
}

TEST(Simulation, PremulSumScalesEachTermByItsOwnFactor) {
  OnRanks(2, [](const Context& context) {
    const at::Tensor tensor = at::ones({2});
    ReduceOp op;
    op.op_ = ReduceOp::PREMUL_SUM;
    op.supplement_ = c10::make_intrusive<c10d::NCCLPreMulSumSupplement>(0.5 + context.rank * 2);
    AllReduce(context.backend, tensor, op)->wait();
    EXPECT_TRUE(Same(at::full({2}, 3.0F), tensor));
  });
}

TEST(Simulation, RefusesWhatARealBackendWouldMisread) {
  OnRanks(2, [](const Context& context) {
    EXPECT_THROW(AllReduce(context.backend, at::ones({2, 3}).t()), c10::Error);
    EXPECT_THROW(AllReduce(context.backend, at::ones({2}), ReduceOp::BAND), c10::Error);
    EXPECT_THROW(AllReduce(context.backend, at::empty({2}, at::kMeta)), c10::Error);
  });
}

TEST(Simulation, AnExceptionUnwindsPeersWithoutBlamingThem) {
  const auto alive = std::make_shared<int>();
  const WorldOutcome outcome = Simulate({.world = 4}, [&](const Context& context) {
    const std::weak_ptr<int> weak = alive;
    const std::shared_ptr<int> held = weak.lock();
    TORCH_CHECK(context.rank != 2, "no such key");
    try {
      Barrier(context);
    } catch (const std::exception&) {
      // The unwinding must get past this.
    }
  });
  EXPECT_EQ(outcome.end, End::kFailed);
  EXPECT_THAT(outcome.at_fault, ElementsAre(2));
  EXPECT_EQ(outcome.message, "rank 2: c10::Error: no such key");
  EXPECT_EQ(outcome.ranks[0].ending, RankEnding::kBlocked);
  EXPECT_EQ(alive.use_count(), 1);
}

TEST(Simulation, AllRanksThatRaiseAreNamedWhateverTheSeed) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    const WorldOutcome outcome = Simulate({4, seed}, [](const Context& context) {
      Barrier(context);
      if (context.rank > 0) throw 7;
    });
    EXPECT_EQ(outcome.message, "ranks 1-3: int") << "seed " << seed;
  }
}

TEST(Simulation, AFailureEndsRanksThatNeverHaveToWait) {
  const WorldOutcome outcome = Simulate({.world = 2}, [](const Context& context) {
    if (context.rank == 0) throw std::runtime_error("early");
    const WorkPtr work = context.backend->barrier();
    while (!work->isCompleted()) {
    }
  });
  EXPECT_EQ(outcome.message, "rank 0: std::runtime_error: early");
}

TEST(Simulation, ADestructorMayCallWhileItsRankIsUnwound) {
  const WorldOutcome outcome = Simulate({.world = 2}, [](const Context& context) {
    if (context.rank == 0) return;
    const std::shared_ptr<void> guard(nullptr, [&](void*) { Barrier(context); });
    Barrier(context);
  });
  EXPECT_EQ(outcome.end, End::kDeadlock);
}

TEST(Simulation, ADroppedRankStopsBeforeItsCall) {
  const RankBody body = [](const Context& context) {
    Barrier(context);
    AllReduce(context.backend, Blank(context))->wait();
  };
  const WorldOutcome outcome = Simulate({.world = 3, .drop = DropRank{1, 1}}, body);
  EXPECT_THAT(outcome.at_fault, ElementsAre(1));
  EXPECT_EQ(outcome.message, "rank 1: dropped after barrier among ranks 0-2");
  EXPECT_EQ(outcome.ranks[1].ending, RankEnding::kDropped);
  EXPECT_EQ(outcome.ranks[2].calls.back().op, "all_reduce");
  EXPECT_TRUE(Simulate({.world = 3, .drop = DropRank{1, 2}}, body).ok());
}

TEST(Simulation, ATimeOutLeavesAStuckRankBehind) {
  std::promise<void> release;
  const auto left = std::make_shared<std::promise<void>>();
  std::future<void> has_left = left->get_future();
  const WorldOutcome outcome =
      Simulate({.world = 1, .timeout = std::chrono::milliseconds(20)},
               [left, released = release.get_future().share()](const Context& context) {
                 const std::shared_ptr<void> guard(nullptr, [&](void*) { left->set_value(); });
                 released.wait();
                 for (;;) Barrier(context);
               });
  EXPECT_EQ(outcome.end, End::kTimedOut);
  EXPECT_EQ(outcome.message, "timed out, at fault: rank 0\nrank 0: still running; last call: none");
  EXPECT_TRUE(Simulate({.world = 2}, Barrier).ok());
  release.set_value();
  EXPECT_EQ(has_left.wait_for(std::chrono::minutes(1)), std::future_status::ready);
}

TEST(Simulation, ATimeOutEndsRanksThatCallForEver) {
  const WorldOutcome outcome =
      Simulate({.world = 3, .timeout = std::chrono::milliseconds(20)}, [](const Context& context) {
        for (;;) Barrier(context);
      });
  EXPECT_EQ(outcome.end, End::kTimedOut);
}

TEST(Simulation, EachRankStartsWithTorchsDefaultState) {
  const int threads = at::get_num_threads();
  const at::NoGradGuard not_inherited;
  for (int run = 0; run < 2; ++run) {
    OnRanks(2, [](const Context& context) {
      EXPECT_TRUE(at::GradMode::is_enabled());
      EXPECT_EQ(at::get_num_threads(), 1);
      EXPECT_EQ(CurrentSimulatedRank(), context.rank);
      at::GradMode::set_enabled(false);
    });
  }
  EXPECT_EQ(at::get_num_threads(), threads);
  EXPECT_EQ(CurrentSimulatedRank(), -1);
}

TEST(Simulation, EachRankHasAGeneratorOfItsOwn) {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const auto draw = [&](uint64_t seed) {
    Tensors drawn(4);
    const WorldOutcome outcome = Simulate({2, seed}, [&](const Context& context) {
      drawn[context.rank] = at::rand({4});
      generator.set_current_seed(5);
      Barrier(context);
      drawn[2 + context.rank] = at::rand({4});
    });
    EXPECT_EQ(outcome.message, "");
    return at::stack(drawn);
  };
  generator.set_current_seed(9);
  const at::Tensor drawn = draw(1);
  EXPECT_FALSE(drawn[0].equal(drawn[1]));
  EXPECT_TRUE(Same(drawn[2], drawn[3]));
  EXPECT_TRUE(Same(drawn, draw(1)));
  EXPECT_EQ(generator.current_seed(), 9U);
}

TEST(Simulation, AGroupIsOfNoUseAfterItsWorld) {
  Group kept;
  ASSERT_TRUE(Simulate({}, [&](const Context& context) { kept = context.backend; }).ok());
  EXPECT_THROW(kept->barrier(), c10::Error);
}

TEST(Simulation, WorldsMayRunSideBySide) {
  const std::vector<int> expected = Schedule(3);
  const auto repeat = [&] {
    for (int i = 0; i < 50; ++i) EXPECT_EQ(Schedule(3), expected);
  };
  const std::jthread other(repeat);
  repeat();
}

TEST(Simulation, BadOptionsAreRefused) {
  EXPECT_THROW(Simulate({.world = 0}, Barrier), std::invalid_argument);
  EXPECT_THROW(Simulate({.world = 2, .drop = DropRank{2}}, Barrier), std::invalid_argument);
  EXPECT_THROW(Simulate({.device = c10::kMeta}, Barrier), std::invalid_argument);
}

}  // namespace
}  // namespace shardcheck::test
