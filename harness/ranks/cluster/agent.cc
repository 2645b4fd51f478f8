#include "harness/ranks/cluster/agent.h"

#include <algorithm>
#include <map>

#include "harness/core/base/embedded.h"
#include "harness/protocol/executor.h"
#include "harness/ranks/cluster/tcp.h"

namespace shardcheck {
namespace {

constexpr size_t kSentLogBytesMax = 1 << 16;
constexpr Seconds kAgentTick{0.02};

class Agent {
 public:
  Agent(Launch launch, std::string python, std::vector<fs::path> files, Json invitation)
      : launch_(std::move(launch)),
        python_(std::move(python)),
        files_(std::move(files)),
        invitation_(std::move(invitation)) {}

  void Serve() {
    Descriptor socket = Call();
    interface_ = InterfaceOf(socket);
    Channel control(std::move(socket));
    while (true) {
      while (const std::optional<Message> request = control.Receive()) {
        if (request->fields.at("op") == "end") return;
        Json answer = Perform(request->fields);
        if (answer.is_null()) continue;
        answer["number"] = request->fields.at("number");
        control.Send(Pack(answer));
      }
      if (control.closed()) throw Unavailable("the first machine was lost");
      ReportExits(control);
      std::vector<pollfd> interests = {control.Interest()};
      if (!ranks_.empty()) interests.push_back(server_->Interest());
      Await(interests, kAgentTick);
    }
  }

 private:
  Descriptor Call() const {
    return ConnectTo(launch_.host, invitation_.at("port"),
                     fmt::format("{}{:0{}}", invitation_.at("token").get<std::string>(),
                                 launch_.machine, kMachineDigits));
  }

  // Returns the answer, or null for a request that has none.
  Json Perform(const Json& request) {
    const Json& op = request.at("op");
    if (op == "open") return Open(request.at("file").get<std::string>(), request.at("preload"));
    if (op == "close") Close();
    if (server_ == nullptr) return nullptr;
    if (op == "start") {
      const fs::path stem = scratch_->path() / fmt::format("rank-{}", ranks_started_++);
      const pid_t pid = server_->Fork(Call(), stem.string() + ".log", stem.string() + ".stacks");
      ranks_[pid] = stem;
      return {{"pid", pid}};
    }
    const pid_t pid = request.at("pid");
    if (op == "dump") return DumpStacks(pid);
    if (ranks_.contains(pid)) Forget(pid);
    return nullptr;
  }

  Json Open(const fs::path& file, bool preload) {
    Close();
    try {
      if (std::find(files_.begin(), files_.end(), file) == files_.end()) {
        throw BadInput(file.string() + " is not a target; give every machine the same command");
      }
      scratch_ = std::make_unique<ScratchFolder>();
      ExtractPackage(scratch_->path());
      server_ = std::make_unique<ForkServer>(ForkServerOptions{
          python_, scratch_->path(), file, preload, 1 + launch_.machine % kHashSeeds, interface_});
      return {{"ready", server_->AwaitReady(kMeetingPatience)}};
    } catch (const BadInput& error) {
      Close();
      return {{"refusal", error.what()}};
    }
  }

  void Close() {
    ranks_.clear();
    server_.reset();
    scratch_.reset();
  }

  Json FilesOf(pid_t pid) const {
    const auto read = [&](const char* ending) {
      return ranks_.contains(pid) ? ReadTail(ranks_.at(pid) + ending, kSentLogBytesMax) : "";
    };
    return {{"log", read(".log")}, {"stacks", read(".stacks")}};
  }

  Json DumpStacks(pid_t pid) {
    if (!ranks_.contains(pid)) return FilesOf(pid);
    server_->DumpStacks(pid);
    Json files = FilesOf(pid);
    for (const auto start = Clock::now();
         !IsWholeDump(ParseStackDump(files["stacks"].get<std::string>())) &&
         Since(start) < Seconds(1);) {
      Await({}, kAgentTick);
      files = FilesOf(pid);
    }
    std::error_code ignored;
    fs::resize_file(ranks_.at(pid) + ".stacks", 0, ignored);
    return files;
  }

  void Forget(pid_t pid) {
    server_->Kill(pid);
    std::error_code ignored;
    for (const char* ending : {".log", ".stacks"}) fs::remove(ranks_.at(pid) + ending, ignored);
    ranks_.erase(pid);
  }

  void ReportExits(Channel& control) {
    for (auto rank = ranks_.begin(); rank != ranks_.end();) {
      const pid_t pid = (rank++)->first;
      const std::optional<std::string> exit = server_->Exit(pid);
      if (!exit) continue;
      Json message = FilesOf(pid);
      message.update({{"exited", pid}, {"how", *exit}});
      control.Send(Pack(message));
      Forget(pid);
    }
  }

  Launch launch_;
  std::string python_;
  std::vector<fs::path> files_;
  Json invitation_;
  std::string interface_;
  std::unique_ptr<ScratchFolder> scratch_;
  std::unique_ptr<ForkServer> server_;
  // The path of each one's files, less the ending.
  std::map<pid_t, std::string> ranks_;
  int ranks_started_ = 0;
};

}  // namespace

void ServeCluster(const Launch& launch, const std::string& python,
                  const std::vector<fs::path>& files) {
  const Json invitation = Meeting(python, nullptr).invitation();
  if (invitation.at("shardcheck") != Version()) {
    throw BadInput(fmt::format("this is shardcheck {}, but the first machine has {}", Version(),
                               Dump(invitation["shardcheck"])));
  }
  Agent(launch, python, files, invitation).Serve();
}

}  // namespace shardcheck
