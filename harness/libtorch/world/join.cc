#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <atomic>
#include <filesystem>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "harness/libtorch/world/environment.h"
#include "harness/libtorch/world/groups.h"
#include "harness/libtorch/world/rank_backend.h"
#include "harness/libtorch/world/wording.h"
#include "shardcheck/world.h"

namespace shardcheck {
namespace internal {
namespace {

// Shared by all of one rank's groups.
struct Observers {
  JoinOptions options;
  std::atomic<int64_t> calls = 0;

  // Returns the call's number.
  int64_t Begin(const LedgerEntry& call) {
    if (options.observer) options.observer(options.rank, call);
    return calls++;
  }

  template <typename Wait>
  auto Await(int64_t call, Wait wait) const {
    if (!options.wait_observer) return wait();
    options.wait_observer(call);
    const auto stop = c10::make_scope_exit([&] { options.wait_observer(-1); });
    return wait();
  }
};

class ObservedWork final : public c10d::Work {
 public:
  ObservedWork(std::shared_ptr<Observers> observers, int64_t call, WorkPtr real)
      : observers_(std::move(observers)), call_(call), real_(std::move(real)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    // A wait with a deadline ends by itself.
    if (timeout.count() != 0) return real_->wait(timeout);
    return observers_->Await(call_, [&] { return real_->wait(timeout); });
  }
  bool isCompleted() override { return real_->isCompleted(); }
  bool isSuccess() const override { return real_->isSuccess(); }
  std::exception_ptr exception() const override { return real_->exception(); }
  int sourceRank() const override { return real_->sourceRank(); }
  std::vector<at::Tensor> result() override { return real_->result(); }
  void synchronize() override { real_->synchronize(); }
  void abort() override { real_->abort(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return real_->getFuture(); }

 private:
  std::shared_ptr<Observers> observers_;
  int64_t call_;
  WorkPtr real_;
};

// Shows each call to the observer, and then makes it on one of LibTorch's process groups.
class ObservedBackend final : public RankBackend {
 public:
  ObservedBackend(const std::shared_ptr<Observers>& observers, GroupMaker make, GroupSpec spec)
      : RankBackend(observers->options.rank, observers->options.world, spec.members),
        observers_(observers) {
    spec.index = rank_;
    if (size_ == observers->options.world) {
      make(spec, real_);
    } else {
      observers->Await(observers->Begin(NewRequest("new_group").call), [&] { make(spec, real_); });
    }
  }

  // NOLINTNEXTLINE(readability-const-return-type): c10d declares it so.
  const std::string getBackendName() const override { return real_->getBackendName(); }
  bool supportsCoalescing() const override { return real_->supportsCoalescing(); }
  void startCoalescing() override { real_->startCoalescing(); }
  WorkPtr endCoalescing() override { return real_->endCoalescing(); }
  void abort() override { real_->abort(); }
  void shutdown() override { real_->shutdown(); }

 private:
  WorkPtr Begin(Request request, Forward forward) override {
    const int64_t call = observers_->Begin(request.call);
    WorkPtr work = forward(*real_);
    // NCCL gives no work for a call that is coalesced or not asynchronous.
    if (!work || !observers_->options.wait_observer) return work;
    return c10::make_intrusive<ObservedWork>(observers_, call, std::move(work));
  }

  std::shared_ptr<Observers> observers_;
  Group real_;
};

StorePtr OpenStore(const JoinOptions& options) {
  if (options.folder.empty()) {
    static std::atomic<int> joined = 0;
    return c10::make_intrusive<c10d::PrefixStore>(
        KeyPrefix(c10::str(options.name, "/", joined++)),
        ConnectToMaster(/*may_serve=*/options.rank == 0 && options.name.empty(), options.timeout));
  }
  if (!std::filesystem::is_directory(options.folder)) {
    throw std::invalid_argument("ranks cannot meet in '" + options.folder + "': no such folder");
  }
  StorePtr store = c10::make_intrusive<c10d::FileStore>(options.folder + "/store", options.world);
  store->setTimeout(options.timeout);
  return store;
}

}  // namespace

StorePtr ConnectToMaster(bool may_serve, std::chrono::milliseconds timeout) {
  const std::string address = EnvironmentText("MASTER_ADDR");
  const std::optional<int64_t> port = EnvironmentNumber("MASTER_PORT", 1, UINT16_MAX);
  if (address.empty() || !port) {
    throw std::invalid_argument("ranks need a folder to meet in, or MASTER_ADDR and MASTER_PORT");
  }
  c10d::TCPStoreOptions options;
  options.port = static_cast<uint16_t>(*port);
  options.isServer = may_serve && EnvironmentText("TORCHELASTIC_USE_AGENT_STORE") != "True";
  options.waitWorkers = false;
  options.multiTenant = true;
  options.timeout = timeout;
  return c10::make_intrusive<c10d::TCPStore>(address, options);
}

std::string KeyPrefix(const std::string& name) {
  return "shardcheck/" + EnvironmentText("TORCHELASTIC_RESTART_COUNT") + "/" + name;
}

}  // namespace internal

Context JoinWorld(const JoinOptions& options) {
  const bool nccl = options.backend == "nccl";
  if (!nccl && options.backend != "gloo") {
    throw std::invalid_argument("real ranks use gloo or nccl, not '" + options.backend + "'");
  }
  if (options.rank < 0 || options.rank >= options.world) {
    throw std::invalid_argument(
        c10::str("no rank ", options.rank, " in a world of ", options.world));
  }
  if (nccl && options.gpu < 0) throw std::invalid_argument("nccl needs a GPU for each rank");
  const internal::GroupMaker make = nccl ? internal::LoadNccl() : internal::MakeGlooGroup;
  c10::Device device = c10::kCPU;
  if (options.gpu >= 0) {
    device = internal::RequireGpu(options.gpu);
    at::globalContext().lazyInitDevice(c10::kCUDA);
    c10::impl::VirtualGuardImpl(c10::kCUDA).setDevice(device);
  }
  const internal::StorePtr store = internal::OpenStore(options);
  const auto observers = std::make_shared<internal::Observers>();
  observers->options = options;
  return internal::MakeContext(
      options.rank, options.world, device, [=](const std::vector<int>& members) -> Group {
        const std::string name = internal::NameGroup(members, options.world);
        return c10::make_intrusive<internal::ObservedBackend>(
            observers, make,
            internal::GroupSpec{c10::make_intrusive<c10d::PrefixStore>(name, store), name, members,
                                0, device, options.timeout});
      });
}

std::optional<JoinOptions> TorchrunOptions(const std::string& backend, bool cuda) {
  using internal::EnvironmentNumber;
  const std::optional<int64_t> world = EnvironmentNumber("WORLD_SIZE", 1, internal::kWorldMax);
  if (!world) return std::nullopt;
  const std::optional<int64_t> rank = EnvironmentNumber("RANK", 0, *world - 1);
  if (!rank) return std::nullopt;
  JoinOptions options{backend, static_cast<int>(*rank), static_cast<int>(*world)};
  if (cuda || backend == "nccl") {
    options.gpu = EnvironmentNumber("LOCAL_RANK", 0, *world - 1).value_or(*rank) % RequireGpus();
  }
  return options;
}

}  // namespace shardcheck
