#include "harness/libtorch/world/groups.h"
#include "harness/libtorch/world/rank_backend.h"
#include "harness/libtorch/world/simulation.h"
#include "shardcheck/world.h"

namespace shardcheck {
namespace internal {
namespace {

class SimulatedWork final : public c10d::Work {
 public:
  // Without a ticket, the world is over and the work never completes.
  SimulatedWork(std::shared_ptr<Simulation> simulation, int rank, std::optional<Ticket> ticket)
      : Work(rank), simulation_(std::move(simulation)), ticket_(std::move(ticket)) {}

  bool wait(std::chrono::milliseconds /*timeout*/) override { return Complete(/*block=*/true); }

  // A poll that succeeds counts as a wait, or a loop around it would never end.
  bool isCompleted() override { return Complete(/*block=*/false); }

  int sourceRank() const override {
    TORCH_CHECK(delivered_ && ticket_->request().call.op == "recv",
                "only a receive that was waited for has a source");
    return ticket_->meeting->requests.front().index;
  }

  std::vector<at::Tensor> result() override {
    TORCH_CHECK(delivered_, "work has no result before wait()");
    std::vector<at::Tensor> tensors;
    for (const Span& span : ticket_->request().receives) {
      if (span.tensor.defined() && (tensors.empty() || !tensors.back().is_same(span.tensor))) {
        tensors.push_back(span.tensor);
      }
    }
    return tensors;
  }

 private:
  bool Complete(bool block) {
    if (!delivered_ && ticket_ && simulation_->Await(rank_, *ticket_, block)) {
      Deliver(*ticket_);
      delivered_ = true;
    }
    return delivered_;
  }

  std::shared_ptr<Simulation> simulation_;
  std::optional<Ticket> ticket_;
  bool delivered_ = false;
};

class SimulatedBackend final : public RankBackend {
 public:
  SimulatedBackend(std::shared_ptr<Simulation> simulation, int rank, std::vector<int> members)
      : RankBackend(rank, simulation->options().world, std::move(members)),
        simulation_(std::move(simulation)) {}

  // NOLINTNEXTLINE(readability-const-return-type): c10d declares it so.
  const std::string getBackendName() const override { return "sim"; }

  WorkPtr Post(Request request) {
    return c10::make_intrusive<SimulatedWork>(simulation_, world_rank(),
                                              simulation_->Begin(world_rank(), std::move(request)));
  }

 private:
  WorkPtr Begin(Request request, Forward /*forward*/) override { return Post(std::move(request)); }

  std::shared_ptr<Simulation> simulation_;
};

Context MakeSimulatedContext(const std::shared_ptr<Simulation>& simulation, int rank) {
  const int world = simulation->options().world;
  return MakeContext(
      rank, world, simulation->options().device, [=](const std::vector<int>& members) -> Group {
        auto group = c10::make_intrusive<SimulatedBackend>(simulation, rank, members);
        // Real members wait for each other as they connect.
        if (std::ssize(members) < world) {
          group->Post(group->NewRequest("new_group"))->wait();
        }
        return group;
      });
}

}  // namespace
}  // namespace internal

WorldOutcome Simulate(const SimOptions& options, const RankBody& body) {
  const std::optional<DropRank>& drop = options.drop;
  if (options.world < 1 || options.timeout.count() <= 0 || !body) {
    throw std::invalid_argument("a world needs a body, a rank or more, and a time-out above 0");
  }
  if (drop && (drop->rank < 0 || drop->rank >= options.world || drop->after_calls < 0)) {
    throw std::invalid_argument(c10::str("cannot drop rank ", drop->rank, " of ", options.world,
                                         " after ", drop->after_calls, " calls"));
  }
  SimOptions own = options;
  if (options.device.is_cuda()) {
    own.device = internal::RequireGpu(std::max<int>(options.device.index(), 0));
  } else if (!options.device.is_cpu()) {
    throw std::invalid_argument("ranks run on cpu or cuda, not on " + options.device.str());
  }
  return std::make_shared<internal::Simulation>(std::move(own), body,
                                                internal::MakeSimulatedContext)
      ->Run();
}

}  // namespace shardcheck
