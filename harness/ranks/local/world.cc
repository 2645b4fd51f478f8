#include "harness/ranks/local/world.h"

#include <algorithm>
#include <fstream>

#include "harness/protocol/journal.h"
#include "harness/protocol/ledger.h"
#include "harness/protocol/program.h"

namespace shardcheck {
namespace {

constexpr Seconds kWatchTick{0.02};
// How long ranks are silent before they are suspected of a deadlock. Suspicion only costs a look.
constexpr Seconds kQuiet{0.1};
constexpr Seconds kDumpPatience{2};
constexpr size_t kLogBytesMax = 1 << 20;

bool AnyEnded(const Evidence& evidence, Ending ending) {
  return std::any_of(evidence.ranks.begin(), evidence.ranks.end(),
                     [&](const RankRecord& record) { return record.ending == ending; });
}

bool AnyFailed(const Evidence& evidence) {
  return AnyEnded(evidence, Ending::kRaised) || AnyEnded(evidence, Ending::kCrashed);
}

// A rank that has finished with a call that no peer met would wait at its next synchronisation.
// Marks each such rank as running, and returns whether there is one.
bool Strand(Evidence& evidence) {
  for (int rank = 0; rank < std::ssize(evidence.ranks); ++rank) {
    const std::optional<Unmatched> unmatched = FindUnmatched(evidence.ranks, rank);
    // A receive may be posted in case something comes.
    if (unmatched && !unmatched->call->background && unmatched->call->op != "recv" &&
        unmatched->call->op != "new_group")
      evidence.ranks[rank].ending = Ending::kRunning;
  }
  return AnyEnded(evidence, Ending::kRunning);
}

// Whether a rank that stands here waits for its calls, and is not at work after an asynchronous
// one.
bool IsWaiting(const Frames& stack) {
  // While memory is counted, every operator passes through the places below.
  const auto computes = [](const Frame& frame) {
    return frame.function == "compute" &&
           frame.file.ends_with("/embedded/shardcheck/_steps/memory.py");
  };
  if (stack.empty() || std::any_of(stack.begin(), stack.end(), computes)) return false;
  const Frame& innermost = stack.back();
  for (const char* place : {"/torch/distributed/", "/torch/nn/parallel/", "/torch/_ops.py",
                            "/torch/cuda/", "/embedded/shardcheck/"}) {
    if (innermost.file.find(place) != std::string::npos) return true;
  }
  std::ifstream source(innermost.file);
  std::string line;
  for (int number = 0; number < innermost.line && std::getline(source, line);) ++number;
  return line.find(".wait(") != std::string::npos;
}

}  // namespace

World::Process::Process(Server& parent, const fs::path& stem)
    : server(parent), log(stem.string() + ".log"), stacks(stem.string() + ".stacks") {
  Server::Started started = server.Start(log, stacks);
  channel = Channel(std::move(started.socket));
  pid = started.pid;
}

World::World(const std::vector<std::unique_ptr<Server>>& servers, int size, fs::path folder,
             size_t turn)
    : folder_(std::move(folder)) {
  fs::create_directories(folder_);
  for (int rank = 0; rank < size; ++rank) {
    ranks_.push_back(std::make_unique<Process>(*servers[(rank + turn) % servers.size()],
                                               folder_ / fmt::format("rank-{}", rank)));
  }
}

World::~World() {
  ranks_.clear();
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

Evidence World::Exchange(const std::vector<Packet>& requests, const Patience& patience) {
  SHARDCHECK_ASSERT(requests.size() == ranks_.size());
  Evidence evidence;
  evidence.ranks.resize(ranks_.size());
  for (int rank = 0; rank < size(); ++rank) {
    std::error_code ignored;
    fs::resize_file(ranks_[rank]->log, 0, ignored);
    ranks_[rank]->awaited = -1;
    ranks_[rank]->channel.Send(requests[rank]);
  }

  Clock::time_point heard_at = Clock::now();
  Clock::time_point stepped_at = heard_at;
  std::optional<Clock::time_point> failed_at;
  int steps_begun = 0;
  while (true) {
    AwaitNews(kWatchTick);
    if (Listen(evidence)) heard_at = Clock::now();
    int steps_now = 0;
    for (const RankRecord& record : evidence.ranks) steps_now += record.steps_begun;
    if (std::exchange(steps_begun, steps_now) != steps_now) stepped_at = Clock::now();

    if (AnyFailed(evidence)) {
      if (!failed_at) failed_at = Clock::now();
      if (HasSettled(evidence, patience) || Since(*failed_at) > patience.settle) {
        return Conclude(std::move(evidence), Evidence::End::kFailed);
      }
    } else if (!AnyEnded(evidence, Ending::kRunning)) {
      const bool stranded = Strand(evidence);
      return Conclude(std::move(evidence),
                      stranded ? Evidence::End::kDeadlock : Evidence::End::kFinished);
    } else if (Since(stepped_at) > patience.step) {
      SampleStacks(evidence);
      return Conclude(std::move(evidence), Evidence::End::kTimeout);
    } else if (Since(heard_at) > kQuiet) {
      if (ProveDeadlock(evidence)) return Conclude(std::move(evidence), Evidence::End::kDeadlock);
      heard_at = Clock::now();
    }
  }
}

Evidence World::Host(const Packet& request, int size, Seconds patience) {
  SHARDCHECK_ASSERT(ranks_.size() == 1);
  Process& host = *ranks_.front();
  std::error_code ignored;
  fs::resize_file(host.log, 0, ignored);
  host.channel.Send(request);
  HostedWorld hosted(size);
  for (const Clock::time_point start = Clock::now(); !hosted.over() && Since(start) < patience;) {
    AwaitNews(kWatchTick);
    const std::optional<std::string> exit = host.server.Exit(host.pid);
    while (const std::optional<Message> message = host.channel.Receive()) {
      hosted.Apply(message->fields, message->blob);
    }
    if (exit) hosted.NoteDeath(*exit);
  }
  Evidence evidence = std::move(hosted).evidence();
  const std::string log = ReadTail(host.log, kLogBytesMax);
  for (RankRecord& record : evidence.ranks) record.log = log;
  return evidence;
}

bool World::Listen(Evidence& evidence) {
  bool heard = false;
  for (int rank = 0; rank < size(); ++rank) {
    Process& process = *ranks_[rank];
    RankRecord& record = evidence.ranks[rank];
    // Asked first, so that everything a dead rank sent is read before its death is noted.
    const std::optional<std::string> exit = process.server.Exit(process.pid);
    while (const std::optional<Message> message = process.channel.Receive()) {
      if (process.server.compiled()) {
        ApplyJournal(message->blob, {&record, 1});
        process.awaited = message->fields.value("awaits", -1);
        record.global_state = message->fields.value("global_state", Json());
      } else {
        record.Apply(message->fields, message->blob);
      }
      heard = true;
    }
    if (exit && record.ending != Ending::kCrashed) {
      record.ending = Ending::kCrashed;
      record.error_type = *exit;
      record.error_text.clear();
      record.stack = ParseStackDump(ReadTail(process.stacks, kLogBytesMax));
      heard = true;
    }
  }
  return heard;
}

void World::AwaitNews(Seconds patience) const {
  std::vector<pollfd> interests;
  for (const auto& process : ranks_) {
    interests.push_back(process->channel.Interest());
    interests.push_back(process->server.Interest());
  }
  Await(std::move(interests), patience);
}

bool World::HasSettled(const Evidence& evidence, const Patience& patience) const {
  for (int rank = 0; rank < size(); ++rank) {
    const Ending ending = evidence.ranks[rank].ending;
    // A closed socket is a death that has not been reported yet. Its peers' errors come first.
    if (ending != Ending::kCrashed && ranks_[rank]->channel.closed()) return false;
    if (ending != Ending::kRunning) continue;
    const std::optional<Unmatched> unmatched = FindUnmatched(evidence.ranks, rank);
    const auto has_ended = [&](int peer) {
      const Ending of_peer = evidence.ranks[peer].ending;
      return of_peer != Ending::kRunning && (of_peer != Ending::kCrashed || !patience.for_handlers);
    };
    if (!unmatched || std::none_of(unmatched->absent.begin(), unmatched->absent.end(), has_ended)) {
      return false;
    }
  }
  return true;
}

bool World::AwaitsUnmatched(const Evidence& evidence, int rank) const {
  const int awaited = ranks_[rank]->awaited;
  if (awaited < 0) return false;
  std::vector<RankRecord> ledgers(size());
  for (int peer = 0; peer < size(); ++peer) ledgers[peer].calls = evidence.ranks[peer].calls;
  ledgers[rank].calls.resize(awaited + 1);
  const std::optional<Unmatched> unmatched = FindUnmatched(ledgers, rank);
  return unmatched && unmatched->call == &ledgers[rank].calls.back();
}

bool World::ProveDeadlock(Evidence& evidence) {
  const auto every_running = [&](const auto& predicate) {
    for (int rank = 0; rank < size(); ++rank) {
      if (evidence.ranks[rank].ending == Ending::kRunning && !predicate(rank)) return false;
    }
    return true;
  };
  const auto may_wait = [&](int rank) {
    const std::optional<Unmatched> unmatched = FindUnmatched(evidence.ranks, rank);
    return unmatched && !unmatched->call->background;
  };
  if (!every_running(may_wait)) return false;
  SampleStacks(evidence);
  const auto is_stuck = [&](int rank) {
    return IsWaiting(evidence.ranks[rank].stack) || AwaitsUnmatched(evidence, rank);
  };
  return every_running(is_stuck) && !Listen(evidence);
}

void World::SampleStacks(Evidence& evidence) {
  if (ranks_.front()->server.compiled()) return;
  std::vector<int> awaited;
  for (int rank = 0; rank < size(); ++rank) {
    if (evidence.ranks[rank].ending != Ending::kRunning) continue;
    std::error_code ignored;
    fs::resize_file(ranks_[rank]->stacks, 0, ignored);
    ranks_[rank]->server.DumpStacks(ranks_[rank]->pid);
    awaited.push_back(rank);
  }
  // A stopped rank writes no dump.
  for (const auto start = Clock::now(); !awaited.empty() && Since(start) < kDumpPatience;) {
    Await({}, kWatchTick / 4);
    std::erase_if(awaited, [&](int rank) {
      Frames& stack = evidence.ranks[rank].stack;
      stack = ParseStackDump(ReadTail(ranks_[rank]->stacks, kLogBytesMax));
      return IsWholeDump(stack);
    });
  }
  // Otherwise a later crash that dumps nothing would be given this stack.
  for (const auto& process : ranks_) {
    std::error_code ignored;
    fs::resize_file(process->stacks, 0, ignored);
  }
}

Evidence World::Conclude(Evidence evidence, Evidence::End end) const {
  evidence.end = end;
  for (int rank = 0; rank < size(); ++rank) {
    evidence.ranks[rank].log = ReadTail(ranks_[rank]->log, kLogBytesMax);
  }
  return evidence;
}

}  // namespace shardcheck
