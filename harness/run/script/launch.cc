#include "harness/run/script/launch.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "harness/core/base/errors.h"
#include "harness/watch/family.h"

namespace shardcheck {
namespace {

constexpr Seconds kLookInterval{0.002};
// What a launcher gets to end its tasks on other machines, and how long their files must then rest.
constexpr Seconds kLauncherPatience{60};
constexpr Seconds kRest{0.3};
constexpr size_t kOutputBytesMax = 1 << 20;

// SIGTERM makes it end all that is below it. SIGUSR1 it passes on to the command, as SIGTERM.
[[noreturn]] void BecomeKeeper(const std::function<void()>& become_command, pid_t driver) {
  sigset_t awaited;
  sigset_t before;
  sigemptyset(&awaited);
  for (const int number : {SIGTERM, SIGUSR1, SIGCHLD}) sigaddset(&awaited, number);
  sigprocmask(SIG_BLOCK, &awaited, &before);
  setsid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  const pid_t command = getppid() == driver ? fork() : -1;
  if (command == 0) {
    sigprocmask(SIG_SETMASK, &before, nullptr);
    become_command();
  }
  int status = SIGKILL;
  for (int number = 0;
       command > 0 && number != SIGTERM && waitpid(command, &status, WNOHANG) == 0;) {
    number = sigwaitinfo(&awaited, nullptr);
    if (number == SIGUSR1) kill(command, SIGTERM);
  }
  EndDescendants();
  _exit(ShellCode(status));
}

// A process that starts the command, and outlasts all its descendants.
class Keeper {
 public:
  explicit Keeper(const std::function<void()>& become_command) {
    const pid_t driver = getpid();
    pid_ = fork();
    if (pid_ < 0)
      throw Unavailable(fmt::format("cannot start a process: {}", std::strerror(errno)));
    if (pid_ == 0) BecomeKeeper(become_command, driver);
  }
  ~Keeper() { End(); }
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;

  bool HasEnded() {
    if (int status = 0; code_ < 0 && waitpid(pid_, &status, WNOHANG) == pid_)
      code_ = ShellCode(status);
    return code_ >= 0;
  }

  // srun then kills its tasks, which no signal from here would reach.
  void AskToEnd() const { kill(pid_, SIGUSR1); }

  int End() {
    if (code_ < 0) kill(pid_, SIGTERM);
    while (!HasEnded()) poll(nullptr, 0, 1);
    return code_;
  }

 private:
  pid_t pid_;
  // Negative until it has ended.
  int code_ = -1;
};

// Adds what has changed since `seen` to the operations, until the trap springs.
void Look(const fs::path& folder, const std::optional<Trap>& trap,
          std::map<std::string, int64_t>& seen, FileRecord& watched) {
  using enum FileOperation::Kind;
  std::vector<FileOperation> changes;
  std::map<std::string, int64_t> now;
  for (const auto& [path, bytes] : ListEntries(folder)) {
    now[path] = bytes;
    const auto before = seen.extract(path);
    if (!before) changes.push_back({path.ends_with('/') ? kMakeFolder : kCreate, path});
    if (before && before.mapped() != bytes) changes.push_back({kWrite, path});
  }
  for (const auto& [path, bytes] : std::exchange(seen, std::move(now))) {
    if (!path.ends_with('/')) changes.push_back({kRemove, path});
  }
  for (const FileOperation& change : changes) {
    watched.operations.push_back(change);
    if (trap && !watched.interruption && trap->springs(change))
      watched.interruption = {Misfortune::kKillAll, change};
  }
}

void AwaitRest(const fs::path& folder) {
  for (std::vector<FolderEntry> before; std::exchange(before, ListEntries(folder)) != before;)
    Await({}, kRest);
}

}  // namespace

ScriptRun RunScript(const ScriptLaunch& launch, std::optional<Trap> trap) {
  const ScratchFolder scratch;
  const fs::path log = scratch.path() / "output";
  const bool looks = launch.sight == Sight::kLooks;
  std::map<std::string, int64_t> seen;
  if (FileRecord earlier; looks) Look(launch.folder, std::nullopt, seen, earlier);
  std::optional<FileWatch> watch;
  if (!looks) watch.emplace(launch.folder, trap);
  const std::vector<sock_filter> filter = FileFilter();
  const Clock::time_point start = Clock::now();
  Keeper keeper([&] {
    // Orphans stay below the command, where the watch looks for those still at work.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (watch && !watch->Join(filter)) _exit(126);
    BecomeProgram(launch.words, {}, log);
  });

  ScriptRun run;
  std::optional<Clock::time_point> asked_at;
  while (!keeper.HasEnded() && !run.timed_out &&
         (!asked_at || Since(*asked_at) < kLauncherPatience)) {
    Await({}, kLookInterval);
    if (looks && !asked_at) Look(launch.folder, trap, seen, run.watched);
    if (run.watched.interruption && !asked_at) {
      keeper.AskToEnd();
      asked_at = Clock::now();
    }
    run.timed_out = launch.patience && Since(start) > *launch.patience;
  }
  run.result = {keeper.End(), ReadTail(log, kOutputBytesMax)};
  run.duration = Since(start);
  if (asked_at) AwaitRest(launch.folder);
  if (looks && !asked_at) Look(launch.folder, std::nullopt, seen, run.watched);
  if (watch) run.watched = watch->Finish();
  return run;
}

}  // namespace shardcheck
