#include "harness/ranks/local/pool.h"

#include <algorithm>
#include <array>

#include "harness/core/base/text.h"
#include "harness/protocol/ledger.h"

namespace shardcheck {
namespace {

constexpr Seconds kStartTimeoutMin{300};
constexpr Seconds kWarmSettle{0.1};
constexpr Seconds kFreshSettle{3};
// A simulated world keeps its own deadline, and then has this long to say what it saw.
constexpr Seconds kHostGrace{10};
constexpr int kWarmRanksMax = 40;
// torch never closes a process group's sockets, and some subjects make a mesh for every case.
constexpr int kGroupsMax = 48;
// Each of NCCL's also keeps memory on the GPU.
constexpr int kCommunicatorsMax = 16;

std::string FirstFailure(const Evidence& evidence) {
  for (const RankRecord& record : evidence.ranks) {
    if (record.ending == Ending::kCrashed) return "a rank ended with " + record.error_type;
  }
  for (const RankRecord& record : evidence.ranks) {
    if (record.ending == Ending::kRaised) return record.error_type + ": " + record.error_text;
  }
  return "the ranks did not finish in time";
}

Json PerformRequest(const std::string& subject, const Steps& steps, const Json& source) {
  return {
      {"op", "perform"}, {"subject", subject}, {"steps", EncodeSteps(steps)}, {"source", source}};
}

}  // namespace

bool EndedCleanly(const RankRecord& record) {
  if (record.ending != Ending::kRaised) return record.ending == Ending::kFinished;
  const std::string error = record.error_type + ": " + record.error_text;
  const auto mentions = [&](const char* word) { return error.find(word) != std::string::npos; };
  return std::ranges::none_of(std::array{"DistBackendError", "AcceleratorError", "OutOfMemoryError",
                                         "gloo", "NCCL", "CUDA error", "CUBLAS_", "CUDNN_"},
                              mentions);
}

LocalServers::LocalServers(const std::string& python, const std::optional<fs::path>& file,
                           bool preload, const Peers* peers) {
  const bool compiled = file && IsCompiled(*file);
  if (!compiled) ExtractPackage(scratch.path());
  for (const int seed : HashSeeds(compiled || peers != nullptr ? 1 : kHashSeeds)) {
    servers.push_back(std::make_unique<ForkServer>(
        ForkServerOptions{python, scratch.path(), file.value_or(""), preload, seed,
                          peers != nullptr ? peers->interface() : "", Json(), !file}));
  }
}

Pool::Pool(const Pool& first, Seconds step_timeout)
    : peers_(first.peers_),
      step_timeout_(step_timeout),
      start_timeout_(std::max(step_timeout, kStartTimeoutMin)),
      backend_(first.backend_),
      introduction_(first.introduction_),
      lacks_(first.lacks_),
      in_use_(first.in_use_),
      hosts_(first.hosts_) {}

Pool::Pool(const std::string& python, const fs::path& file, Seconds step_timeout, Peers* peers,
           std::unique_ptr<LocalServers> spare)
    : peers_(peers),
      step_timeout_(step_timeout),
      start_timeout_(std::max(step_timeout, kStartTimeoutMin)) {
  if (spare != nullptr) {
    for (const auto& server : spare->servers) server->Assign(file);
  }
  const auto start = [&](bool preload) {
    hosts_.reset();
    if (spare == nullptr) spare = std::make_unique<LocalServers>(python, file, preload, peers);
    return Adopt(std::exchange(spare, nullptr), file, preload);
  };
  if (!start(true) && !start(false)) {
    throw Unavailable(python + " starts CUDA while it imports torch, so ranks cannot be forked");
  }
  const Evidence evidence = Request(kSingleDevice, {{"op", "introduce"}}, {}, false);
  if (evidence.end != Evidence::End::kFinished) {
    throw BadImport(fmt::format("{} is not usable: {}", file.empty() ? python : file.string(),
                                FirstFailure(evidence)));
  }
  introduction_ = evidence.ranks[0].reports.at("introduction").facts();
}

std::unique_ptr<Pool> Pool::Sibling(Seconds step_timeout) const {
  return std::unique_ptr<Pool>(new Pool(*this, step_timeout));
}

bool Pool::IsServed() const {
  return std::ranges::all_of(hosts_->servers,
                             [](const auto& server) { return server->Interest().fd >= 0; });
}

fs::path Pool::NewFolderName(std::string_view kind) const {
  return hosts_->local->scratch.path() / fmt::format("{}-{}", kind, hosts_->folders_made++);
}

bool Pool::Adopt(std::unique_ptr<LocalServers> local, const fs::path& file, bool preload) {
  hosts_ = std::make_shared<Hosts>();
  for (auto& server : std::exchange(local->servers, {}))
    hosts_->servers.push_back(std::move(server));
  hosts_->local = std::move(local);
  if (peers_ != nullptr) {
    for (auto& server : peers_->StartServers(file, preload))
      hosts_->servers.push_back(std::move(server));
  }
  return std::all_of(hosts_->servers.begin(), hosts_->servers.end(),
                     [&](const auto& server) { return server->AwaitReady(start_timeout_); });
}

void Pool::Use(const Backend& backend) {
  if (in_use_ && backend == backend_) return;
  backend_ = backend;
  in_use_ = true;
  worlds_.clear();
  lacks_.clear();
}

void Pool::ExpectCompiler() {
  // The import may count GPUs, after which a fork cannot always use one.
  if (backend_.device == "cuda") return;
  for (const auto& server : hosts_->servers) server->ImportCompiler();
}

Evidence Pool::Perform(const std::string& subject, int world, const Steps& steps,
                       const State& source, bool fresh) {
  std::string blob;
  const bool can_map = peers_ == nullptr && !hosts_->servers.front()->compiled();
  Json request = PerformRequest(subject, steps, EncodeState(source, blob, can_map));
  if (hosts_->servers.front()->compiled() && (world == kSingleDevice || backend_.ranks == "sim")) {
    return Simulate(world, std::move(request), blob, fresh);
  }
  Evidence evidence = Request(world, request, blob, fresh);
  if (HasValues() || world == kSingleDevice) return evidence;
  // The ranks that were not run stand as having done nothing.
  std::vector<RankRecord> records(world, {.ending = Ending::kFinished});
  const std::vector<int> run = FakeRanks(world);
  for (size_t i = 0; i < run.size(); ++i) records[run[i]] = std::move(evidence.ranks[i]);
  evidence.ranks = std::move(records);
  return evidence;
}

Evidence Pool::PerformAlone(const std::string& subject, int world, const Steps& steps,
                            size_t turn) {
  const WarmWorld alone = StartWorld(world, turn);
  fs::create_directory(alone.world->folder() / "shared");
  const std::vector<Packet> requests(world, Pack(PerformRequest(subject, steps, Json::array())));
  Evidence evidence = alone.world->Exchange(requests, {step_timeout_, kFreshSettle, true});
  evidence.fresh = true;
  return evidence;
}

std::optional<fs::path> Pool::CaseFolder() {
  if (peers_ != nullptr) return std::nullopt;
  if (case_folder_.empty()) case_folder_ = NewFolderName("case");
  EmptyFolder(case_folder_);
  return case_folder_;
}

std::optional<std::string> Pool::Lacks(const std::string& capability) {
  // One rank sends nothing, and gloo cannot send everything that is on a GPU.
  const bool shares_gpu = backend_.device == "cuda" && backend_.ranks == "gloo";
  if (!lacks_.contains(capability)) lacks_[capability] = Probe(capability, shares_gpu ? 2 : 1);
  return lacks_.at(capability);
}

std::optional<std::string> Pool::Probe(const std::string& capability, int world) {
  const Evidence evidence =
      Request(world, {{"op", "probe"}, {"capability", capability}}, {}, false);
  if (evidence.end == Evidence::End::kFinished) return std::nullopt;
  return Split(FirstFailure(evidence), '\n').front();
}

Pool::WarmWorld Pool::StartWorld(int key, size_t turn) {
  const int world = std::max(key, 1);
  const std::vector<int> fakes = HasValues() ? std::vector<int>() : FakeRanks(world);
  const int size = fakes.empty() ? world : static_cast<int>(fakes.size());
  int warm_ranks = size;
  std::erase_if(worlds_, [&](const WarmWorld& warm) {
    return (warm_ranks += warm.world->size()) > kWarmRanksMax;
  });
  const fs::path folder = NewFolderName("world");
  WarmWorld warm{key, std::make_unique<World>(hosts_->servers, size, folder, turn), {}};
  std::vector<Packet> joins(size);
  const int machines = peers_ != nullptr ? static_cast<int>(hosts_->servers.size()) : 1;
  const std::string store = peers_ != nullptr ? peers_->NameWorld() : "";
  for (int rank = 0; rank < size; ++rank) {
    joins[rank] = Pack({{"op", "join"},
                        {"store", store},
                        {"rank", fakes.empty() ? rank : fakes[rank]},
                        {"world", world},
                        {"backend", key == kSingleDevice ? "" : backend_.ranks},
                        {"gpu", backend_.device == "cuda" ? rank / machines % backend_.gpus : -1},
                        {"blind", in_use_ && backend_.device != "cuda"},
                        {"folder", folder.string()}});
  }
  const Evidence evidence = warm.world->Exchange(joins, {start_timeout_, kWarmSettle});
  if (evidence.end != Evidence::End::kFinished) {
    throw Unavailable(fmt::format("cannot start {} of {} on {}: {}", Counted(world, "rank"),
                                  backend_.ranks, backend_.device, FirstFailure(evidence)));
  }
  for (const RankRecord& record : evidence.ranks) warm.global_states.push_back(record.global_state);
  return warm;
}

Pool::WarmWorld Pool::TakeWorld(int key, bool fresh) {
  const auto has_key = [&](const WarmWorld& warm) { return warm.key == key; };
  if (fresh) worlds_.remove_if(has_key);
  const auto found = std::find_if(worlds_.begin(), worlds_.end(), has_key);
  if (found == worlds_.end()) return StartWorld(key);
  WarmWorld warm = std::move(*found);
  worlds_.erase(found);
  return warm;
}

Evidence Pool::Simulate(int world, Json request, std::string_view blob, bool fresh) {
  WarmWorld warm = TakeWorld(kSingleDevice, fresh);
  request["op"] = "simulate";
  request["world"] = world;
  request["seconds"] = step_timeout_.count();
  Evidence evidence =
      warm.world->Host(Pack(request, blob), std::max(world, 1), step_timeout_ + kHostGrace);
  evidence.fresh = !std::exchange(warm.used, true);
  // Ranks that only waited have been unwound.
  evidence.survived = evidence.end != Evidence::End::kTimeout &&
                      std::all_of(evidence.ranks.begin(), evidence.ranks.end(), [&](const auto& r) {
                        return r.ending == Ending::kRunning || EndedCleanly(r);
                      });
  if (evidence.survived) worlds_.push_front(std::move(warm));
  return evidence;
}

// A case's ranks are run again before their death is believed. So must the single device and a
// probe be, or a kill from outside would pass for a broken subject or a missing capability.
Evidence Pool::Request(int key, const Json& request, std::string_view blob, bool fresh) {
  Evidence evidence = RequestOnce(key, request, blob, fresh);
  const auto killed = [](const RankRecord& record) { return record.error_type == "SIGKILL"; };
  if ((key == kSingleDevice || request.at("op") != "perform") &&
      std::any_of(evidence.ranks.begin(), evidence.ranks.end(), killed)) {
    return RequestOnce(key, request, blob, true);
  }
  return evidence;
}

Evidence Pool::RequestOnce(int key, const Json& request, std::string_view blob, bool fresh) {
  WarmWorld warm = TakeWorld(key, fresh);
  const fs::path shared = warm.world->folder() / "shared";
  fs::create_directory(shared);
  // Real weights may have to be downloaded.
  const bool is_case = request.at("op") == "perform" &&
                       (request["steps"].empty() || request["steps"][0][0] != "weights");
  const Seconds step = is_case ? step_timeout_ : start_timeout_;
  const std::vector<Packet> requests(warm.world->size(), Pack(request, blob));
  Evidence evidence = warm.world->Exchange(requests, {step, fresh ? kFreshSettle : kWarmSettle});
  evidence.fresh = !std::exchange(warm.used, true);
  std::error_code left_behind;
  fs::remove_all(shared, left_behind);
  evidence.survived = !left_behind && IsReusable(warm, evidence);
  // Each warm rank keeps a CUDA context.
  if (std::ranges::any_of(evidence.ranks, &RankRecord::gpu_is_full)) worlds_.clear();
  if (evidence.survived) worlds_.push_front(std::move(warm));
  return evidence;
}

bool Pool::IsReusable(WarmWorld& warm, const Evidence& evidence) const {
  for (int rank = 0; rank < warm.world->size(); ++rank) {
    if (!EndedCleanly(evidence.ranks[rank])) return false;
    if (evidence.ranks[rank].global_state != warm.global_states[rank]) return false;
    if (FindUnmatched(evidence.ranks, rank)) return false;
  }
  for (const Call& call : evidence.ranks[0].calls)
    warm.groups_made += call.op == "new_group" ? 1 : 0;
  return warm.groups_made <= (backend_.ranks == "nccl" ? kCommunicatorsMax : kGroupsMax);
}

}  // namespace shardcheck
