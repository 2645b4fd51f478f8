#include "harness/libtorch/world/test_calls.h"

namespace shardcheck::test {
namespace {

TEST(JoinWorld, RefusesBadOptions) {
  EXPECT_THROW(JoinWorld({.backend = "mpi"}), std::invalid_argument);
  EXPECT_THROW(JoinWorld({.backend = "nccl"}), std::invalid_argument);
  EXPECT_THROW(JoinWorld({.rank = 2, .world = 2}), std::invalid_argument);
  EXPECT_THROW(JoinWorld({.folder = "no/such/folder"}), std::invalid_argument);
}

TEST(Torchrun, ItsOwnProcessesJoinAWorld) {
  std::optional<JoinOptions> options = TorchrunOptions("gloo");
  if (!options) GTEST_SKIP() << "needs torchrun";
  std::vector<std::string> observed;
  options->timeout = SelectedRanks().timeout;
  options->observer = [&](int, const LedgerEntry& call) { observed.push_back(call.op); };
  const Context context = JoinWorld(*options);
  const at::Tensor tensor = at::ones({1});
  AllReduce(context.backend, tensor)->wait();
  Barrier(context);
  EXPECT_EQ(tensor.item<float>(), options->world);
  EXPECT_THAT(observed, ElementsAre("all_reduce", "barrier"));
}

}  // namespace
}  // namespace shardcheck::test
