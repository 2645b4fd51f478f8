#include "harness/ranks/cluster/cluster.h"

#include <algorithm>
#include <map>
#include <random>

#include "harness/core/base/embedded.h"
#include "harness/ranks/cluster/tcp.h"

namespace shardcheck {
namespace {

constexpr Seconds kAnswerPatience{120};

std::string DrawToken() {
  std::random_device entropy;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", entropy(), entropy(), entropy(), entropy());
}

}  // namespace

class Cluster::RemoteServer : public Server {
 public:
  RemoteServer(Cluster& cluster, int machine, const fs::path& file, bool preload)
      : cluster_(cluster), control_(*cluster.controls_.at(machine - 1)), machine_(machine) {
    Ask({{"op", "open"}, {"file", file.string()}, {"preload", preload}});
  }
  ~RemoteServer() override { control_.Send(Pack({{"op", "close"}})); }
  RemoteServer(const RemoteServer&) = delete;
  RemoteServer& operator=(const RemoteServer&) = delete;

  bool AwaitReady(Seconds patience) override { return AwaitAnswer(patience).at("ready"); }

  Started Start(const fs::path& log, const fs::path& stacks) override {
    Ask({{"op", "start"}});
    const pid_t pid = AwaitAnswer(kAnswerPatience).at("pid");
    ranks_[pid] = {log, stacks};
    std::optional<Caller> caller =
        AcceptCaller(cluster_.listener_, cluster_.token_, kMachineDigits, kAnswerPatience);
    if (!caller) Lose("its rank did not call");
    return {pid, std::move(caller->socket)};
  }

  void DumpStacks(pid_t rank) override {
    Ask({{"op", "dump"}, {"pid", rank}});
    KeepFiles(AwaitAnswer(kAnswerPatience), ranks_.at(rank));
  }

  void Kill(pid_t rank) override {
    ranks_.erase(rank);
    control_.Send(Pack({{"op", "kill"}, {"pid", rank}}));
  }

  std::optional<std::string> Exit(pid_t rank) override {
    Poll();
    return ranks_.at(rank).exit;
  }

  pollfd Interest() const override { return control_.Interest(); }
  bool compiled() const override { return false; }

 private:
  struct RemoteRank {
    fs::path log;
    fs::path stacks;
    std::optional<std::string> exit;
  };

  [[noreturn]] void Lose(std::string_view how) const {
    throw Unavailable(fmt::format("machine {} was lost: {}", machine_, how));
  }

  static void KeepFiles(const Json& message, const RemoteRank& rank) {
    WriteFile(rank.log, message.at("log").get<std::string>());
    WriteFile(rank.stacks, message.at("stacks").get<std::string>());
  }

  // An earlier server may have left a question unanswered, so each has a number.
  void Ask(Json request) {
    request["number"] = asked_ = ++cluster_.requests_made_;
    control_.Send(Pack(request));
  }

  // Notes exits, and returns the answer to the last question if it has come.
  std::optional<Json> Poll() {
    while (std::optional<Message> message = control_.Receive()) {
      const Json& fields = message->fields;
      if (fields.value("number", 0) == asked_) return fields;
      const auto rank = ranks_.find(fields.value("exited", -1));
      if (rank == ranks_.end()) continue;
      KeepFiles(fields, rank->second);
      rank->second.exit = fields.at("how").get<std::string>();
    }
    if (control_.closed()) Lose("its connection closed, or fell silent");
    return std::nullopt;
  }

  Json AwaitAnswer(Seconds patience) {
    for (const Clock::time_point start = Clock::now(); Since(start) < patience;) {
      if (std::optional<Json> answer = Poll()) {
        if (!answer->contains("refusal")) return *answer;
        throw BadImport(
            fmt::format("on machine {}, {}", machine_, answer->at("refusal").get<std::string>()));
      }
      Await({control_.Interest()}, Seconds(0.1));
    }
    Lose("it did not answer");
  }

  Cluster& cluster_;
  Channel& control_;
  int machine_;
  int asked_ = 0;
  std::map<pid_t, RemoteRank> ranks_;
};

Cluster::Cluster(const Launch& launch, const std::string& python)
    : listener_(ListenAnywhere()),
      token_(DrawToken()),
      meeting_(python, {{"port", PortOf(listener_)}, {"token", token_}, {"shardcheck", Version()}}),
      controls_(launch.machines - 1) {
  while (const auto absent = std::count(controls_.begin(), controls_.end(), nullptr)) {
    std::optional<Caller> caller =
        AcceptCaller(listener_, token_, kMachineDigits, kMeetingPatience);
    if (!caller) {
      throw Unavailable(fmt::format("{} of {} machines did not call", absent, launch.machines));
    }
    const int64_t machine = std::strtol(caller->name.c_str(), nullptr, 10);
    if (machine < 1 || machine >= launch.machines) continue;
    interface_ = InterfaceOf(caller->socket);
    controls_[machine - 1] = std::make_unique<Channel>(std::move(caller->socket));
  }
}

Cluster::~Cluster() {
  // Closing a socket with unread bytes resets it, which can overtake what was sent last.
  for (const std::unique_ptr<Channel>& control : controls_) control->Send(Pack({{"op", "end"}}));
  const Clock::time_point start = Clock::now();
  for (const std::unique_ptr<Channel>& control : controls_) {
    while (!control->closed() && Since(start) < Seconds(5)) {
      pollfd interest = control->Interest();
      if (!control->Receive()) poll(&interest, 1, 10);
    }
  }
}

std::vector<std::unique_ptr<Server>> Cluster::StartServers(const fs::path& file, bool preload) {
  std::vector<std::unique_ptr<Server>> servers;
  for (int machine = 1; machine < machines(); ++machine) {
    servers.push_back(std::make_unique<RemoteServer>(*this, machine, file, preload));
  }
  return servers;
}

std::string Cluster::NameWorld() {
  return fmt::format("shardcheck/{}/{}", token_, worlds_named_++);
}

}  // namespace shardcheck
