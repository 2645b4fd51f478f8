#include "harness/libtorch/subject/server.h"

#include <c10/util/Exception.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <set>

#include "harness/core/base/embedded.h"
#include "harness/libtorch/subject/rank.h"
#include "harness/protocol/program.h"

namespace shardcheck::internal {
namespace {

// A rank leads a process group, so that what it started ends with it.
void KillGroup(pid_t rank) {
  kill(-rank, SIGKILL);
  kill(rank, SIGKILL);
}

class Server {
 public:
  explicit Server(Wire& wire) : wire_(wire) {
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, &usual_mask_);
    exits_ = Descriptor(signalfd(-1, &children, SFD_CLOEXEC));
    TORCH_INTERNAL_ASSERT(exits_.number() >= 0);
  }

  ~Server() {
    for (const pid_t rank : ranks_) KillGroup(rank);
    for (const pid_t rank : ranks_) waitpid(rank, nullptr, 0);
  }

  // Returns once the driver is gone.
  void Serve() {
    while (true) {
      std::array<pollfd, 2> ready = {{{wire_.number(), POLLIN, 0}, {exits_.number(), POLLIN, 0}}};
      poll(ready.data(), ready.size(), -1);
      if (ready[1].revents != 0) Reap();
      if (ready[0].revents == 0) continue;
      const std::optional<Message> request = wire_.Receive();
      if (!request) return;
      const Json& fields = request->fields;
      if (fields.at("op") == "fork") {
        Fork(wire_.TakeAttachment(), fields.at("log"));
      } else if (fields.at("op") == "kill" && ranks_.contains(fields.at("pid").get<pid_t>())) {
        // Once reaped, the number may be someone else's.
        KillGroup(fields.at("pid"));
      }
    }
  }

 private:
  void Reap() {
    signalfd_siginfo news = {};
    if (read(exits_.number(), &news, sizeof(news)) < 0) return;
    for (siginfo_t ended = {};
         waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid != 0;
         ended = {}) {
      if (ranks_.erase(ended.si_pid) > 0) {
        KillGroup(ended.si_pid);
        wire_.Send(Dump({{"event", "exited"},
                         {"pid", ended.si_pid},
                         {ended.si_code == CLD_EXITED ? "code" : "signal", ended.si_status}}));
      }
      waitpid(ended.si_pid, nullptr, 0);
    }
  }

  void Fork(Descriptor socket, const std::string& log) {
    std::fflush(nullptr);
    const pid_t server = getpid();
    const pid_t rank = fork();
    if (rank < 0) throw std::system_error(errno, std::generic_category(), "cannot fork a rank");
    if (rank == 0) BecomeRank(server, std::move(socket), log);
    ranks_.insert(rank);
    wire_.Send(Dump({{"event", "forked"}, {"pid", rank}}));
  }

  // An exception must not reach the server's clean-up.
  [[noreturn]] void BecomeRank(pid_t server, Descriptor socket, const std::string& log) noexcept {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != server) _exit(EXIT_FAILURE);
    sigprocmask(SIG_SETMASK, &usual_mask_, nullptr);
    close(wire_.number());
    close(exits_.number());
    const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    close(output);
    // Or a crash would lose the last lines.
    std::setvbuf(stdout, nullptr, _IONBF, 0);
    Wire wire(std::move(socket));
    ServeAsRank(wire);
    _exit(EXIT_SUCCESS);
  }

  Wire& wire_;
  sigset_t usual_mask_ = {};
  Descriptor exits_;
  std::set<pid_t> ranks_;
};

}  // namespace

void RunForkServer() {
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  fcntl(kServerDescriptor, F_SETFD, FD_CLOEXEC);
  Wire wire{Descriptor(kServerDescriptor)};
  const std::optional<Message> greeting = wire.Receive();
  if (!greeting) {
    std::fprintf(stderr, "%s is for the shardcheck command to give\n", kServeFlag);
    _exit(EXIT_FAILURE);
  }
  PreloadCuda();
  // From here on this process only waits on its socket, and must outlive the driver to clean up.
  prctl(PR_SET_PDEATHSIG, 0);
  wire.Send(Dump({{"event", "ready"},
                  {"cuda_started", false},
                  {"protocol", kProgramProtocol},
                  {"shardcheck", Version()}}));
  try {
    Server(wire).Serve();
  } catch (const std::exception& error) {
    // The driver reads this from the log, and then removes the folder itself.
    std::fprintf(stderr, "%s\n", error.what());
    _exit(EXIT_FAILURE);
  }
  std::error_code ignored;
  fs::remove_all(greeting->fields.at("scratch").get<std::string>(), ignored);
  _exit(EXIT_SUCCESS);
}

}  // namespace shardcheck::internal
