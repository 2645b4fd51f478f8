#include "harness/ranks/local/world.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

// A real process that needs no torch. A request lists what it must do: messages to send, and the
// actions "print" and "signal". After those it waits for the next request.
[[noreturn]] void PlayRank(Channel channel, const fs::path& log) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  while (!channel.closed()) {
    Await({channel.Interest()}, Seconds(60));
    const std::optional<Message> request = channel.Receive();
    if (!request) continue;
    for (const Json& action : request->fields.at("actions")) {
      if (action.contains("print")) WriteFile(log, action.at("print").get<std::string>());
      if (action.contains("signal")) raise(action.at("signal").get<int>());
      if (action.contains("event")) channel.Send(Pack(action));
    }
  }
  _exit(0);
}

// Forks the ranks from the test's own process.
class PlayingServer : public Server {
 public:
  // `innermost` is the file in which every rank stands when it is asked.
  explicit PlayingServer(std::string innermost) : innermost_(std::move(innermost)) {}

  bool AwaitReady(Seconds /*patience*/) override { return true; }

  Started Start(const fs::path& log, const fs::path& stacks) override {
    auto [ours, theirs] = SocketPair();
    const pid_t pid = fork();
    SHARDCHECK_ASSERT(pid >= 0);
    if (pid == 0) PlayRank(Channel(std::move(theirs)), log);
    stacks_[pid] = stacks;
    return {pid, std::move(ours)};
  }

  void DumpStacks(pid_t rank) override {
    WriteFile(stacks_.at(rank), "  File \"" + innermost_ + "\", line 1 in load\n" +
                                    "  File \"<string>\", line 1 in <module>\n");
  }

  void Kill(pid_t rank) override {
    kill(rank, SIGKILL);
    waitpid(rank, nullptr, 0);
  }

  std::optional<std::string> Exit(pid_t rank) override {
    siginfo_t ended = {};
    waitid(P_PID, rank, &ended, WEXITED | WNOHANG | WNOWAIT);
    if (ended.si_pid == 0) return std::nullopt;
    return std::string("SIG") + sigabbrev_np(ended.si_status);
  }

  pollfd Interest() const override { return {-1, 0, 0}; }
  bool compiled() const override { return false; }

 private:
  std::string innermost_;
  std::map<pid_t, fs::path> stacks_;
};

class Supervision : public testing::Test {
 protected:
  using End = Evidence::End;
  using Actions = std::vector<Json>;

  // No test waits this out unless it fails.
  static constexpr Seconds kLong{60};
  static constexpr Seconds kShort{0.3};

  void Start(const std::string& innermost = "/lib/torch/distributed/distributed_c10d.py") {
    servers_.push_back(std::make_unique<PlayingServer>(innermost));
    world_ = std::make_unique<World>(servers_, 2, scratch_.path() / "world");
  }

  Evidence Play(const Actions& first, const Actions& second, Patience patience = {kLong, kLong}) {
    return world_->Exchange({Pack({{"actions", first}}), Pack({{"actions", second}})}, patience);
  }

  const Json load_ = {{"event", "step"}, {"name", "load"}};
  const Json barrier_ = {
      {"event", "collective"}, {"op", "barrier"}, {"group", "0"}, {"members", {0, 1}}};
  const Json finish_ = {{"event", "finished"}};
  const Json raise_ = {
      {"event", "raised"}, {"type", "KeyError"}, {"text", "'w'"}, {"frames", Json::array()}};
  const Json die_ = {{"signal", SIGKILL}};
  const Json stop_ = {{"signal", SIGSTOP}};

  ScratchFolder scratch_;
  std::vector<std::unique_ptr<Server>> servers_;
  std::unique_ptr<World> world_;
};

TEST_F(Supervision, ASecondRequestHasNothingOfTheFirst) {
  Start();
  const Evidence first =
      Play({load_, barrier_, {{"print", "hello"}}, finish_}, {barrier_, finish_});
  EXPECT_EQ(first.end, End::kFinished);
  EXPECT_EQ(first.ranks[0].log, "hello");
  EXPECT_EQ(first.ranks[0].calls.at(0).step, "load");

  const Evidence second = Play({finish_}, {finish_});
  EXPECT_EQ(second.end, End::kFinished);
  EXPECT_EQ(second.ranks[0].log, "");
  EXPECT_TRUE(second.ranks[0].calls.empty());
}

TEST_F(Supervision, AKilledRankHasCrashedAndItsWaitingPeerHasNot) {
  Start();
  const Evidence evidence = Play({load_, barrier_}, {load_, die_});
  EXPECT_EQ(evidence.end, End::kFailed);
  EXPECT_EQ(evidence.ranks[0].ending, Ending::kRunning);
  EXPECT_EQ(evidence.ranks[1].ending, Ending::kCrashed);
  EXPECT_EQ(evidence.ranks[1].error_type, "SIGKILL");
  EXPECT_EQ(evidence.ranks[1].step, "load");
}

TEST_F(Supervision, AfterAFailureARankThatIsAtWorkGetsOnlySoLong) {
  Start();
  const Evidence evidence = Play({load_, raise_}, {load_}, {.step = kLong, .settle = kShort});
  EXPECT_EQ(evidence.end, End::kFailed);
  EXPECT_EQ(evidence.ranks[0].error_type, "KeyError");
  EXPECT_EQ(evidence.ranks[1].ending, Ending::kRunning);
}

TEST_F(Supervision, WaitingForARankThatHasFinishedIsADeadlock) {
  Start();
  const Evidence evidence = Play({load_, barrier_}, {load_, finish_});
  EXPECT_EQ(evidence.end, End::kDeadlock);
  EXPECT_EQ(evidence.ranks[0].stack.back().function, "load");
}

TEST_F(Supervision, WaitingForAStoppedRankProvesNothing) {
  Start();
  EXPECT_EQ(Play({load_, barrier_}, {load_, stop_}, {kShort, kLong}).end, End::kTimeout);
}

TEST_F(Supervision, AnUnmatchedCallProvesNothingWhileItsRankIsAtWork) {
  Start("/project/model.py");
  EXPECT_EQ(Play({load_, barrier_}, {load_, finish_}, {kShort, kLong}).end, End::kTimeout);
}

TEST_F(Supervision, StoppedRanksAndTheirLogsGoWithTheWorld) {
  Start();
  Play({stop_}, {stop_}, {kShort, kLong});
  const fs::path folder = world_->folder();
  ASSERT_EQ(waitpid(-1, nullptr, WNOHANG), 0);
  world_.reset();
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
  EXPECT_FALSE(fs::exists(folder));
}

}  // namespace
}  // namespace shardcheck
