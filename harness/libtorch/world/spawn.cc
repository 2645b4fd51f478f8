#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>
#include <poll.h>

#include <deque>
#include <filesystem>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "harness/libtorch/world/blame.h"
#include "harness/libtorch/world/environment.h"
#include "harness/libtorch/world/failure_sink.h"
#include "harness/libtorch/world/groups.h"
#include "harness/libtorch/world/rank_process.h"
#include "harness/libtorch/world/threads.h"
#include "shardcheck/world.h"

namespace shardcheck {
namespace internal {
namespace {

using Processes = std::deque<RankProcess>;

// How soon a supervisor notices what no pipe announces: news from other supervisors, or a death.
constexpr int kPollMilliseconds = 10;
// How long torchrun's processes wait for each other, beyond a world's own time.
constexpr std::chrono::milliseconds kSupervisorLagMax = std::chrono::minutes(5);

void RunRealRank(const SpawnOptions& spawn, JoinOptions options, int local_rank,
                 const RankBody& body, const RankReporter& reporter) {
  // Also because OpenMP's threads do not survive a fork.
  UseOneIntraOpThread();
  // Forks would all draw the same numbers, which ranks that were started apart do not.
  GeneratorState(options.rank).Restore();
  if (spawn.cuda || spawn.backend == "nccl") options.gpu = local_rank % RequireGpus();
  options.observer = [&](int /*rank*/, const LedgerEntry& call) { reporter.Called(call); };
  fail_this_rank = [&](const Thrown& thrown) { reporter.Raised(thrown); };
  // Static, so that its connections stay open until the process is killed.
  static Context context;
  context = JoinWorld(options);
  body(context);
  // NCCL's wait() returns before the GPU is done.
  if (context.device.is_cuda()) {
    c10::impl::VirtualGuardImpl(c10::kCUDA).synchronizeDevice(context.device.index());
  }
}

enum class Progress : uint8_t { kRunning, kFinished, kFailed };

Progress Poll(Processes& processes) {
  std::vector<pollfd> pipes;
  for (const RankProcess& process : processes) pipes.push_back({process.pipe(), POLLIN, 0});
  poll(pipes.data(), pipes.size(), kPollMilliseconds);
  Progress progress = Progress::kFinished;
  for (RankProcess& process : processes) {
    process.Update();
    if (process.ending() == RankOutcome::Ending::kFinished) continue;
    if (process.ending() != RankOutcome::Ending::kRunning) return Progress::kFailed;
    progress = Progress::kRunning;
  }
  return progress;
}

// Returns once all have finished, one has failed or time has run out.
void Supervise(Processes& processes, std::chrono::milliseconds timeout,
               const std::function<bool()>& failed_elsewhere) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::floor<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);
  };
  while (Poll(processes) == Progress::kRunning && elapsed() < timeout && !failed_elsewhere()) {
  }
}

WorldOutcome JudgeRecords(const std::vector<std::string>& records) {
  WorldOutcome outcome;
  for (const std::string& record : records) outcome.ranks.push_back(DecodeRecord(record));
  std::vector<Stall> stalls(records.size());
  bool finished = true;
  for (int rank = 0; rank < std::ssize(records); ++rank) {
    if (outcome.ranks[rank].ending != RankOutcome::Ending::kRunning) continue;
    finished = false;
    stalls[rank] = StallInLedgers(outcome.ranks, rank);
    if (stalls[rank].call != nullptr) outcome.ranks[rank].ending = RankOutcome::Ending::kBlocked;
  }
  if (!BlameFailure(outcome) && !finished) BlameTimeout(stalls, outcome);
  return outcome;
}

WorldOutcome SpawnAllRanks(const SpawnOptions& options, const RankBody& body) {
  std::string folder = std::filesystem::temp_directory_path() / "shardcheck-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot make " + folder);
  }
  const auto remove_folder = c10::make_scope_exit([&] {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  });
  Processes processes;
  for (int rank = 0; rank < options.world; ++rank) {
    processes.emplace_back([&](const RankReporter& reporter) {
      // These ranks share a machine, so NCCL need not listen beyond it either.
      setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
      RunRealRank(options, {options.backend, rank, options.world, -1, folder}, rank, body,
                  reporter);
    });
  }
  Supervise(processes, options.timeout, [] { return false; });
  std::vector<std::string> records;
  for (RankProcess& process : processes) {
    process.Freeze();
    records.push_back(process.record());
  }
  return JudgeRecords(records);
}

// Each of torchrun's processes supervises one rank, and they pool what they saw through the store.
WorldOutcome SpawnOwnRank(const SpawnOptions& options, const JoinOptions& own,
                          const RankBody& body) {
  if (options.world > own.world) {
    throw std::invalid_argument(c10::str("torchrun started ", own.world, " processes, too few for ",
                                         options.world, " ranks"));
  }
  static const StorePtr master = ConnectToMaster(/*may_serve=*/own.rank == 0, kSupervisorLagMax);
  static int worlds = 0;
  const std::string name = c10::str("spawn", worlds++);
  const auto store = c10::make_intrusive<c10d::PrefixStore>(KeyPrefix(name), master);
  // Gives every process's `text`, once all have got this far.
  const auto share = [&](const char* step, const std::string& text) {
    std::vector<std::string> texts;
    store->set(c10::str(step, own.rank), text);
    for (int rank = 0; rank < own.world; ++rank) {
      store->wait({c10::str(step, rank)}, options.timeout + kSupervisorLagMax);
      texts.push_back(store->get_to_str(c10::str(step, rank)));
    }
    return texts;
  };
  share("ready", "");
  Processes processes;
  std::string record;
  if (own.rank < options.world) {
    const int local_rank = EnvironmentNumber("LOCAL_RANK", 0, own.world - 1).value_or(own.rank);
    processes.emplace_back([&](const RankReporter& reporter) {
      RunRealRank(options, {options.backend, own.rank, options.world, -1, "", name}, local_rank,
                  body, reporter);
    });
    Supervise(processes, options.timeout, [&] { return store->check({"failed"}); });
    // A rank that finished is left to run, since its threads may still be sending.
    if (processes[0].ending() != RankOutcome::Ending::kFinished) {
      processes[0].Freeze();
      store->set("failed", "");
    }
    record = processes[0].record();
  }
  std::vector<std::string> records = share("record", record);
  records.resize(options.world);
  return JudgeRecords(records);
}

}  // namespace
}  // namespace internal

WorldOutcome Spawn(const SpawnOptions& options, const RankBody& body) {
  if (options.backend != "gloo" && options.backend != "nccl") {
    throw std::invalid_argument("real ranks use gloo or nccl, not '" + options.backend + "'");
  }
  if (options.world < 1 || options.timeout.count() <= 0 || !body) {
    throw std::invalid_argument("a world needs a body, a rank or more, and a time-out above 0");
  }
  const std::optional<JoinOptions> own = TorchrunOptions("gloo");
  return own ? internal::SpawnOwnRank(options, *own, body) : internal::SpawnAllRanks(options, body);
}

}  // namespace shardcheck
