#include "harness/core/base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "harness/core/base/errors.h"
#include "harness/core/base/interrupt.h"
#include "harness/core/base/text.h"

namespace shardcheck {
void BecomeProgram(const std::vector<std::string>& words,
                   const std::map<std::string, std::string>& environment, const fs::path& log) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> arguments;
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  dprintf(STDERR_FILENO, "cannot run %s: %s\n", arguments[0], std::strerror(errno));
  _exit(127);
}

int ShellCode(int status) {
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::string ProcessResult::LastLines(size_t count) const {
  std::vector<std::string> lines = Split(output, '\n');
  std::erase(lines, "");
  if (lines.size() > count) lines.erase(lines.begin(), lines.end() - count);
  return lines.empty() ? "it printed nothing" : Join(lines, "\n");
}

ProcessResult RunProcess(const std::vector<std::string>& words,
                         const std::map<std::string, std::string>& environment) {
  constexpr size_t kOutputBytesMax = 1 << 20;
  constexpr int kTickMilliseconds = 10;
  const ScratchFolder scratch;
  const fs::path log = scratch.path() / "output";
  const pid_t child = fork();
  if (child < 0) throw Unavailable(fmt::format("cannot start a process: {}", std::strerror(errno)));
  if (child == 0) BecomeProgram(words, environment, log);
  int status = 0;
  try {
    while (waitpid(child, &status, WNOHANG) != child) {
      poll(nullptr, 0, kTickMilliseconds);
      ThrowIfInterrupted();
    }
  } catch (const Interrupted&) {
    kill(-child, SIGKILL);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    throw;
  }
  return {ShellCode(status), ReadTail(log, kOutputBytesMax)};
}

fs::path OwnExecutable() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored);
}

}  // namespace shardcheck
