#include "shardcheck/gtest_world.h"

#include <gmock/gmock.h>
#include <gtest/gtest-spi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <sstream>

#include "harness/libtorch/world/environment.h"
#include "harness/libtorch/world/failure_sink.h"
#include "harness/libtorch/world/groups.h"

namespace shardcheck {
namespace {

using internal::EnvironmentNumber;
using internal::EnvironmentText;

std::vector<std::string> EnvironmentList(const char* name) {
  std::vector<std::string> items;
  std::istringstream list(EnvironmentText(name));
  for (std::string item; std::getline(list, item, ',');) items.push_back(item);
  return items;
}

// The first of `allowed` is the default.
std::string EnvironmentChoice(const char* name, const std::vector<std::string>& allowed) {
  std::string text = EnvironmentText(name);
  if (text.empty()) return allowed.front();
  if (std::find(allowed.begin(), allowed.end(), text) != allowed.end()) return text;
  throw std::invalid_argument(
      c10::str(name, " must be ", c10::Join(" or ", allowed), " here, not '", text, "'"));
}

// Counts in a child, because a process that has started CUDA can fork no ranks.
int CountGpusAside() {
  constexpr unsigned kSecondsMax = 120;
  internal::LoadCuda();
  const pid_t child = fork();
  if (child == 0) {
    alarm(kSecondsMax);
    try {
      _exit(RequireGpus());
    } catch (const std::exception&) {
      _exit(0);
    }
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child || !WIFEXITED(status)) {
    throw std::runtime_error("the process that counts the GPUs did not finish");
  }
  if (WEXITSTATUS(status) == 0)
    throw BackendUnavailable("no GPU: CUDA finds no device or no driver");
  return WEXITSTATUS(status);
}

RankSelection ReadSelection() {
  const std::optional<JoinOptions> torchrun = TorchrunOptions("gloo");
  RankSelection ranks;
  ranks.backend = torchrun ? EnvironmentChoice("SHARDCHECK_RANKS", {"gloo", "nccl", "sim"})
                           : EnvironmentChoice("SHARDCHECK_RANKS", {"sim", "gloo", "nccl"});
  const bool nccl = ranks.backend == "nccl";
  ranks.cuda = (nccl ? EnvironmentChoice("SHARDCHECK_DEVICE", {"cuda"})
                     : EnvironmentChoice("SHARDCHECK_DEVICE", {"cpu", "cuda"})) == "cuda";
  ranks.seed = EnvironmentNumber("SHARDCHECK_SEED", 0, INT64_MAX).value_or(0);
  if (const auto seconds = EnvironmentNumber("SHARDCHECK_TIMEOUT", 1, INT32_MAX)) {
    ranks.timeout = std::chrono::seconds(*seconds);
  }
  for (const std::string& world : EnvironmentList("SHARDCHECK_WORLD")) {
    ranks.worlds.push_back(
        internal::ParseNumber("SHARDCHECK_WORLD", world, 1, internal::kWorldMax));
  }

  if (nccl) internal::LoadNccl();
  const int gpus = ranks.cuda ? CountGpusAside() : 0;
  std::vector<int> usual = {1, 2, 3, 4};
  ranks.world_max = internal::kWorldMax;
  if (ranks.backend == "sim") {
    if (!ranks.cuda) usual = {1, 2, 3, 4, 5, 6, 7, 8, 64};
  } else if (torchrun || nccl) {
    ranks.world_max = torchrun ? torchrun->world : gpus;
    usual = {ranks.world_max};
  }
  if (ranks.worlds.empty()) ranks.worlds = usual;
  const int largest = *std::max_element(ranks.worlds.begin(), ranks.worlds.end());
  if (largest > ranks.world_max) {
    throw BackendUnavailable(c10::str("SHARDCHECK_WORLD asks for ", largest, " ranks, but ",
                                      ranks.backend, " can have ", ranks.world_max, " here"));
  }
  return ranks;
}

// While it lives, what GoogleTest would record on this thread fails the rank instead.
class RankAssertions final : public testing::ScopedFakeTestPartResultReporter {
 public:
  RankAssertions() : ScopedFakeTestPartResultReporter(INTERCEPT_ONLY_CURRENT_THREAD, nullptr) {}

  void ReportTestPartResult(const testing::TestPartResult& result) override {
    if (result.passed()) return;
    std::string text =
        result.skipped() ? "a rank cannot skip a test: skip before OnRanks" : result.message();
    if (result.file_name() != nullptr) {
      text = c10::str(result.file_name(), ":", result.line_number(), "\n", text);
    }
    internal::fail_this_rank({"failed assertion", text});
  }
};

void WithRankAssertions(const std::function<void()>& body) {
  const RankAssertions assertions;
  body();
}

[[maybe_unused]] const auto provided = internal::with_rank_assertions = WithRankAssertions;

}  // namespace

const RankSelection& SelectedRanks() {
  static const RankSelection ranks = ReadSelection();
  return ranks;
}

WorldOutcome RunOnRanks(int world, const RankBody& body) {
  const RankSelection& ranks = SelectedRanks();
  const RankBody watched = [body](const Context& context) {
    WithRankAssertions([&] { body(context); });
  };
  if (ranks.backend != "sim") {
    return Spawn({ranks.backend, world, ranks.cuda, ranks.timeout}, watched);
  }
  const c10::Device device = ranks.cuda ? c10::kCUDA : c10::kCPU;
  return Simulate({world, ranks.seed, device, std::nullopt, ranks.timeout}, watched);
}

bool OnRanks(int world, const RankBody& body, const char* file, int line) {
  const RankSelection& ranks = SelectedRanks();
  if (world > ranks.world_max) {
    [&] {
      GTEST_SKIP() << "needs " << world << " ranks, but " << ranks.backend << " can have "
                   << ranks.world_max << " here";
    }();
    return false;
  }
  const WorldOutcome outcome = RunOnRanks(world, body);
  if (outcome.ok()) return true;
  ADD_FAILURE_AT(file, line) << outcome.message << "\nreplay: SHARDCHECK_RANKS=" << ranks.backend
                             << " SHARDCHECK_DEVICE=" << (ranks.cuda ? "cuda" : "cpu")
                             << " SHARDCHECK_WORLD=" << world << " SHARDCHECK_SEED=" << ranks.seed;
  return false;
}

bool OnRanks(const RankBody& body, const char* file, int line) {
  const std::vector<int>& worlds = SelectedRanks().worlds;
  return std::all_of(worlds.begin(), worlds.end(),
                     [&](int world) { return OnRanks(world, body, file, line); });
}

int CheckSelectedRanks() {
  constexpr int kExitBadInput = 2;
  constexpr int kExitSkipped = 77;
  try {
    SelectedRanks();
    return 0;
  } catch (const BackendUnavailable& error) {
    const std::string need = EnvironmentText("SHARDCHECK_REQUIRE_GPU");
    const bool required = !need.empty() && need != "0";
    std::cout << (required ? "FAILED, as SHARDCHECK_REQUIRE_GPU is set: " : "SKIPPED: ")
              << error.what() << std::endl;
    return required ? EXIT_FAILURE : kExitSkipped;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << std::endl;
    return kExitBadInput;
  }
}

}  // namespace shardcheck

[[gnu::weak]] int main(int argc, char** argv) {
  if (const auto serve = shardcheck::internal::serve_subjects) serve(argc, argv);
  testing::InitGoogleMock(&argc, argv);
  const int code = GTEST_FLAG_GET(list_tests) ? 0 : shardcheck::CheckSelectedRanks();
  return code != 0 ? code : RUN_ALL_TESTS();
}
