#include "harness/watch/family.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "harness/core/base/files.h"

namespace shardcheck {
namespace {

std::vector<fs::path> ThreadsOf(pid_t process) {
  std::vector<fs::path> threads;
  std::error_code gone;
  for (fs::directory_iterator at(fmt::format("/proc/{}/task", process), gone), end; at != end;
       at.increment(gone)) {
    threads.push_back(at->path());
  }
  return threads;
}

std::vector<pid_t> ChildrenOf(const std::vector<fs::path>& threads) {
  std::vector<pid_t> children;
  for (const fs::path& thread : threads) {
    std::ifstream list(thread / "children");
    for (pid_t child = 0; list >> child;) children.push_back(child);
  }
  return children;
}

bool IsAtWork(const fs::path& thread) {
  std::string status;
  std::getline(std::ifstream(thread / "stat"), status);
  const size_t state = status.rfind(") ");
  return state != std::string::npos && (status[state + 2] == 'R' || status[state + 2] == 'D');
}

}  // namespace

bool IsAsleep(pid_t root) {
  const std::vector<fs::path> threads = ThreadsOf(root);
  return std::ranges::none_of(threads, IsAtWork) &&
         std::ranges::all_of(ChildrenOf(threads), IsAsleep);
}

void EndDescendants() {
  do {
    for (const pid_t child : ChildrenOf(ThreadsOf(getpid()))) kill(child, SIGKILL);
  } while (wait(nullptr) > 0 || errno == EINTR);
}

}  // namespace shardcheck
