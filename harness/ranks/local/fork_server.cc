#include "harness/ranks/local/fork_server.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "harness/core/base/embedded.h"
#include "harness/core/base/parallel.h"
#include "harness/core/base/text.h"
#include "harness/protocol/evidence.h"
#include "harness/protocol/program.h"

namespace shardcheck {
namespace {

constexpr Seconds kReplyPatience{120};
constexpr Seconds kExitPatience{20};
constexpr Seconds kServerTick{0.05};

// Replacing sys.path[0] keeps the current folder's files from shadowing torch's imports. The finder
// puts the embedded package ahead of an installed one, whose import hook would outrank sys.path.
constexpr const char* kBootstrap =
    "import sys; sys.path[:] = [sys.argv.pop()] + [p for p in sys.path if p]; "
    "import types; from importlib.machinery import PathFinder; "
    "sys.meta_path.insert(0, types.SimpleNamespace(find_spec=lambda name, path=None, target=None: "
    "PathFinder.find_spec(name, path) if name.split('.')[0] == 'shardcheck' else None)); "
    "from shardcheck._rank.server import main; main()";

void SetRankEnvironment(int hash_seed, const std::string& interface) {
  setenv("PYTHONHASHSEED", std::to_string(hash_seed).c_str(), 1);
  setenv("PYTHONUNBUFFERED", "1", 1);
  for (const char* name : {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}) {
    // In a cluster, the user's own choice stands.
    setenv(name, interface.empty() ? "lo" : interface.c_str(), interface.empty() ? 1 : 0);
  }
  // A thread pool or a CUDA context made before a fork is broken after it.
  for (const char* name : {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS",
                           "TORCHINDUCTOR_COMPILE_THREADS", "PYTORCH_NVML_BASED_CUDA_CHECK"}) {
    setenv(name, "1", 1);
  }
  // Importing pyarrow would start a thread, and a file that does so is imported in every rank.
  setenv("JE_ARROW_MALLOC_CONF", "background_thread:false", 0);
  // glibc then fills new memory, so `to_empty` cannot return an earlier case's right answer.
  setenv("MALLOC_PERTURB_", "180", 0);
}

// Runs in the forked child of a single-threaded driver.
[[noreturn]] void BecomeServer(const ForkServerOptions& options, pid_t driver, int socket,
                               const fs::path& log) {
  // A terminal's Ctrl-C then reaches the driver alone, which ends the rest in order.
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != driver) _exit(1);
  const int kept = fcntl(socket, F_DUPFD_CLOEXEC, kServerDescriptor + 1);
  const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(kept, kServerDescriptor);
  SetRankEnvironment(options.hash_seed, options.interface);
  // Gloo's thread would otherwise take the core from the one that woke it, and spin on its lock.
  RunAsBatch();
  const std::string package = options.scratch / "embedded";
  const char* python = options.python.c_str();
  if (IsCompiled(options.file)) {
    setenv(kServeVariable, "1", 1);
    execl(options.file.c_str(), options.file.c_str(), kServeFlag, nullptr);
  } else {
    execlp(python, python, "-c", kBootstrap, package.c_str(), nullptr);
  }
  dprintf(STDERR_FILENO, "%s\n", std::strerror(errno));
  _exit(127);
}

std::string DescribeExit(const Json& message) {
  if (message.contains("code")) return fmt::format("exit code {}", message.at("code").get<int>());
  const int signal = message.at("signal");
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

std::string LastWords(const fs::path& log) {
  std::vector<std::string> lines = Split(ReadTail(log, 1000), '\n');
  std::erase(lines, "");
  return lines.empty() ? "it printed nothing" : lines.back();
}

}  // namespace

void ExtractPackage(const fs::path& scratch) {
  constexpr std::string_view kRoot = "harness/python/";
  if (const char* source = std::getenv("SHARDCHECK_PYTHON_SOURCE")) {
    ReadFile(fs::path(source) / "shardcheck/__init__.py");
    return CopyFolder(source, scratch / "embedded");
  }
  for (const auto& [path, text] : EmbeddedFiles()) {
    if (path.starts_with(kRoot)) WriteFile(scratch / "embedded" / path.substr(kRoot.size()), text);
  }
}

ForkServer::ForkServer(const ForkServerOptions& options)
    : options_(options), log_(options.scratch / fmt::format("server-{}.log", options.hash_seed)) {
  auto [ours, theirs] = SocketPair();
  const pid_t driver = getpid();
  pid_ = fork();
  if (pid_ < 0) throw Unavailable(fmt::format("cannot start a process: {}", std::strerror(errno)));
  if (pid_ == 0) BecomeServer(options, driver, theirs.number(), log_);
  channel_ = Channel(std::move(ours));
  if (!options.awaits_file) Assign(options.file);
}

void ForkServer::Assign(const fs::path& file) {
  options_.file = file;
  channel_.Send(Pack({{"file", file.empty() ? "" : fs::absolute(file).string()},
                      {"preload", options_.preload},
                      {"meeting", options_.meeting},
                      {"scratch", options_.scratch.string()}}));
}

ForkServer::~ForkServer() {
  channel_.Close();
  const Clock::time_point start = Clock::now();
  siginfo_t ended = {};
  while (ready_ && Since(start) < kExitPatience &&
         waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid == 0) {
    poll(nullptr, 0, 2);
  }
  // It is not yet reaped, so the number is still its own.
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

bool ForkServer::AwaitReady(Seconds patience) {
  const std::optional<Json> reply = AwaitReply(patience);
  if (compiled()) RequireProgramReady(reply, patience);
  const std::string what = options_.file.empty() ? "torch" : "torch and " + options_.file.string();
  if (!reply && !channel_.closed()) {
    throw Unavailable(fmt::format("{} did not import {} within {:.0f} s; raise --timeout",
                                  options_.python, what, patience.count()));
  }
  if (!reply) {
    throw BadImport(fmt::format("the interpreter {} did not get through importing {}: {}",
                                options_.python, what, LastWords(log_)));
  }
  if (reply->at("event") == "raised") RefuseImport(*reply);
  ready_ = true;
  greeting_ = *reply;
  return reply->value("forkable", true);
}

void ForkServer::RequireProgramReady(const std::optional<Json>& reply, Seconds patience) const {
  const std::string program = options_.file.string();
  if (!reply && !channel_.closed()) {
    throw Unavailable(fmt::format("{} did not answer within {:.0f} s; raise --timeout", program,
                                  patience.count()));
  }
  if (!reply) {
    throw BadImport(
        fmt::format("{} did not start as a C++ subject executable: {}", program, LastWords(log_)));
  }
  if (reply->value("protocol", 0) != kProgramProtocol) {
    throw BadImport(fmt::format("{} was built with shardcheck {}, which this one cannot drive",
                                program, reply->value("shardcheck", "of an unknown release")));
  }
}

void ForkServer::RefuseImport(const Json& error) const {
  if (error.at("type") == "BadTarget") throw BadImport(error.at("text").get<std::string>());
  if (error.at("type") == "TargetUnavailable")
    throw Unavailable(error.at("text").get<std::string>());
  const std::string cause = fmt::format("{}: {}", error.at("type").get<std::string>(),
                                        error.at("text").get<std::string>());
  if (error.at("importing") != "file") {
    throw BadImport(fmt::format(
        "{} cannot import {} ({}); give --python an interpreter with torch 2.3 or later",
        options_.python, error.at("importing").get<std::string>(), cause));
  }
  const Frames frames = ForeignFrames(DecodeFrames(error.at("frames")));
  std::string where;
  if (!frames.empty()) where = "\n  at " + Describe(frames.front());
  if (frames.size() > 1) where += "\n  at " + Describe(frames.back());
  const std::string advice =
      error.at("type") == "ModuleNotFoundError"
          ? fmt::format("; install it for {}, or give --python an interpreter that has it",
                        options_.python)
          : "";
  throw BadImport(
      fmt::format("{} does not import: {}{}{}", options_.file.string(), cause, advice, where));
}

void ForkServer::ImportCompiler() {
  const std::lock_guard lock(mutex_);
  if (!compiled()) channel_.Send(Pack({{"op", "import_compiler"}}));
}

Server::Started ForkServer::Start(const fs::path& log, const fs::path& stacks) {
  auto [ours, theirs] = SocketPair();
  return {Fork(std::move(theirs), log, stacks), std::move(ours)};
}

pid_t ForkServer::Fork(Descriptor socket, const fs::path& log, const fs::path& stacks) {
  const std::lock_guard lock(mutex_);
  channel_.Send(Pack({{"op", "fork"}, {"log", log.string()}, {"stacks", stacks.string()}}),
                std::move(socket));
  const std::optional<Json> reply = AwaitReply(kReplyPatience);
  if (!reply) throw Unavailable("the fork server could not start a rank: " + LastWords(log_));
  const pid_t rank = reply->at("pid");
  exits_[rank] = std::nullopt;
  return rank;
}

pollfd ForkServer::Interest() const {
  const std::lock_guard lock(mutex_);
  return channel_.Interest();
}

void ForkServer::DumpStacks(pid_t rank) {
  const std::lock_guard lock(mutex_);
  channel_.Send(Pack({{"op", "dump"}, {"pid", rank}}));
}

void ForkServer::Kill(pid_t rank) {
  const std::lock_guard lock(mutex_);
  exits_.erase(rank);
  channel_.Send(Pack({{"op", "kill"}, {"pid", rank}}));
}

std::optional<std::string> ForkServer::Exit(pid_t rank) {
  const std::lock_guard lock(mutex_);
  Poll();
  if (channel_.closed())
    throw Unavailable("the fork server was ended from outside, with its ranks");
  return exits_.at(rank);
}

std::optional<Json> ForkServer::AwaitReply(Seconds patience) {
  const Clock::time_point start = Clock::now();
  while (true) {
    if (std::optional<Json> reply = Poll()) return reply;
    if (channel_.closed() || Since(start) > patience) return std::nullopt;
    Await({channel_.Interest()}, kServerTick);
  }
}

std::optional<Json> ForkServer::Poll() {
  while (std::optional<Message> message = channel_.Receive()) {
    if (message->fields.at("event") != "exited") return std::move(message->fields);
    const auto rank = exits_.find(message->fields.at("pid"));
    if (rank != exits_.end()) rank->second = DescribeExit(message->fields);
  }
  return std::nullopt;
}

}  // namespace shardcheck
