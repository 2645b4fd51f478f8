#include "harness/libtorch/subject/rank.h"

#include <ATen/Version.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <dlfcn.h>
#include <torch/version.h>

#include <atomic>
#include <cstdio>

#include "harness/core/base/process.h"
#include "harness/libtorch/subject/catalog.h"
#include "harness/libtorch/subject/hosting.h"
#include "harness/libtorch/subject/steps.h"
#include "harness/libtorch/world/groups.h"
#include "harness/libtorch/world/threads.h"
#include "harness/libtorch/world/wording.h"
#include "shardcheck/world.h"

namespace shardcheck::internal {
namespace {

// Without one there is no GPU, and libtorch_cuda need not be loaded to learn that.
bool HasCudaDriver() { return dlopen("libcuda.so.1", RTLD_LAZY) != nullptr; }

Json DescribeEnvironment() {
  Json environment = {{"python", nullptr},
                      {"executable", OwnExecutable().string()},
                      {"torch", TORCH_VERSION},
                      {"torch_commit", nullptr},
                      {"cpu_capability", at::get_cpu_capability()},
                      {"gpus", 0},
                      {"gloo", true},
                      {"nccl", false},
                      {"sim", true}};
  if (!HasCudaDriver()) return environment;
  try {
    environment["gpus"] = RequireGpus();
    LoadNccl();
    environment["nccl"] = true;
  } catch (const BackendUnavailable& error) {
    environment["why_no_nccl"] = error.what();
  }
  return environment;
}

// Settings that one case could leave changed for the next.
Json GlobalState() {
  std::error_code ignored;
  return {c10::get_default_dtype().name(), c10::GradMode::is_enabled(),
          fs::current_path(ignored).string()};
}

class Rank {
 public:
  explicit Rank(Wire& wire) : reporter_(wire) {}

  void Serve(const Message& request) {
    const auto& op = request.fields.at("op").get_ref<const std::string&>();
    if (op == "simulate") return Host(request);
    try {
      if (op == "join") {
        Join(request.fields);
      } else if (op == "introduce") {
        Introduce();
      } else {
        TORCH_INTERNAL_ASSERT(op == "perform");
        Perform(request);
      }
      reporter_.Note(&Journal::AddFinished, 0);
    } catch (...) {
      const Thrown thrown = CurrentException();
      reporter_.Note(&Journal::AddRaised, 0, thrown.type, thrown.text);
    }
    std::fflush(nullptr);
    reporter_.Send({{"global_state", GlobalState()}});
  }

 private:
  // What a subject throws stays in its world. This is the world itself failing to start.
  void Host(const Message& request) {
    try {
      HostWorld(request, context_.device, reporter_);
    } catch (const std::exception& error) {
      reporter_.Send({{"event", "unavailable"}, {"text", error.what()}});
    }
  }

  void Join(const Json& request) {
    UseOneIntraOpThread();
    JoinOptions options = {request.at("backend"), request.at("rank"), request.at("world"),
                           request.at("gpu"), request.at("folder")};
    if (options.backend.empty()) {
      if (options.gpu >= 0) context_.device = RequireGpu(options.gpu);
      return;
    }
    // Forks would all draw the same numbers, which ranks that were started apart do not.
    GeneratorState(options.rank).Restore();
    options.observer = [this](int /*rank*/, const LedgerEntry& call) {
      ++calls_;
      reporter_.NoteCall(0, call);
      reporter_.Send();
    };
    options.wait_observer = [this](int64_t call) {
      reporter_.Send({{"awaits", std::max<int64_t>(call - calls_before_, -1)}});
    };
    context_ = JoinWorld(options);
  }

  void Introduce() {
    const Json facts = {{"environment", DescribeEnvironment()}, {"subjects", DescribeSubjects()}};
    reporter_.Note(&Journal::AddReport, 0, "introduction", std::vector<Holding>(), Dump(facts));
  }

  void Perform(const Message& request) {
    calls_before_ = calls_.load();
    PerformSteps(FindSubject(request.fields.at("subject")), request, RankKind::kReal, context_,
                 reporter_);
  }

  Reporter reporter_;
  Context context_;
  // The driver numbers calls from the start of each request.
  std::atomic<int64_t> calls_ = 0;
  std::atomic<int64_t> calls_before_ = 0;
};

}  // namespace

void ServeAsRank(Wire& wire) {
  // Never destroyed: a process group would wait for its peers.
  static Rank* const rank = new Rank(wire);
  while (const std::optional<Message> request = wire.Receive()) rank->Serve(*request);
}

void PreloadCuda() {
  try {
    if (HasCudaDriver()) LoadCuda();
  } catch (const BackendUnavailable&) {
    // The introduction meets the same error, and reports it.
  }
}

}  // namespace shardcheck::internal
