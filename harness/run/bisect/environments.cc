#include "harness/run/bisect/environments.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>

#include "harness/core/base/errors.h"
#include "harness/core/base/interrupt.h"
#include "harness/core/base/process.h"
#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/ranks/local/channel.h"

namespace shardcheck {
namespace {

// Installers inherit the lock, so one that outlives a killed run still keeps others out.
Descriptor LockEnvironment(const fs::path& path) {
  constexpr int kRetryMilliseconds = 100;
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT, 0666));
  while (lock.number() < 0 || flock(lock.number(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) {
      throw BadInput(fmt::format("cannot lock {}: {}", path.string(), std::strerror(errno)));
    }
    poll(nullptr, 0, kRetryMilliseconds);
    ThrowIfInterrupted();
  }
  return lock;
}

void RunInstallStep(const std::vector<std::string>& words,
                    const std::map<std::string, std::string>& environment = {}) {
  const ProcessResult result = RunProcess(words, environment);
  if (result.code != 0) throw Unavailable("it does not install: " + result.LastLines(3));
}

std::string FindUv() {
  for (std::string uv : {(OwnExecutable().parent_path() / "uv").string(), std::string("uv")}) {
    if (RunProcess({uv, "--version"}).code == 0) return uv;
  }
  throw BadInput("installing versions needs uv; run pip install uv, or give --install a command");
}

void InstallWithUv(const Installer& installer, const std::string& version, const fs::path& folder) {
  const std::string uv = FindUv();
  RunInstallStep({uv, "venv", "--quiet", "--python", installer.base_python, folder});
  std::vector<std::string> words = {
      uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder / "bin/python"};
  if (!installer.index.empty()) words.insert(words.end(), {"--index", installer.index});
  // Ranks need torch whatever is bisected, and torch's object collectives need NumPy.
  words.insert(words.end(), {"--", installer.package + "==" + version, "torch", "numpy"});
  words.insert(words.end(), installer.companions.begin(), installer.companions.end());
  RunInstallStep(words);
}

// One pass, so that a value which itself reads "{dir}" stays text.
std::string FillIn(std::string_view command, const std::map<std::string, std::string>& values) {
  std::string filled;
  while (!command.empty()) {
    const auto value = values.find(std::string(command.substr(0, command.find('}') + 1)));
    filled += value != values.end() ? ShellWord(value->second) : std::string(1, command.front());
    command.remove_prefix(value != values.end() ? value->first.size() : 1);
  }
  return filled;
}

void InstallWithCommand(const Installer& installer, const std::string& version,
                        const fs::path& folder) {
  if (installer.command.find("{dir}") == std::string::npos) {
    RunInstallStep({installer.base_python, "-m", "venv", folder});
  }
  const std::string command = FillIn(
      installer.command,
      {{"{version}", version}, {"{python}", folder / "bin/python"}, {"{dir}", folder.string()}});
  const char* path = std::getenv("PATH");
  RunInstallStep(
      {"sh", "-c", command},
      {{"VIRTUAL_ENV", folder},
       {"PATH", fmt::format("{}/bin:{}", folder.string(), path != nullptr ? path : "")}});
}

}  // namespace

fs::path DefaultCache() {
  for (const auto& [variable, below] : {std::pair{"SHARDCHECK_CACHE", "."},
                                        {"XDG_CACHE_HOME", "shardcheck"},
                                        {"HOME", ".cache/shardcheck"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return fs::path(value) / below;
  }
  throw BadInput("there is no HOME to cache environments in; give --cache a folder");
}

fs::path ProvideEnvironment(const Installer& installer, const std::string& version) {
  constexpr size_t kLabelBytesMax = 80;
  const std::string recipe = Join({installer.package, version, Join(installer.companions, " "),
                                   installer.index, installer.command, installer.base_python},
                                  "\n");
  const std::string label = FileName(Abridged(installer.package + "-" + version, kLabelBytesMax));
  const fs::path folder = fs::absolute(installer.cache).lexically_normal() /
                          fmt::format("{}-{:016x}", label, MixSeed(0, recipe));
  // An environment holds its own path and cannot be renamed into place, so a mark is.
  const fs::path mark = folder / "shardcheck-ready";
  fs::path python = folder / "bin/python";
  const Descriptor lock = LockEnvironment(folder.string() + ".lock");
  std::error_code ignored;
  if (fs::exists(mark, ignored) && fs::exists(python, ignored)) return python;

  fs::remove(mark, ignored);
  fs::remove_all(folder, ignored);
  (installer.command.empty() ? InstallWithUv : InstallWithCommand)(installer, version, folder);
  if (!fs::exists(python, ignored)) throw Unavailable("the install made no " + python.string());
  WriteFile(mark, "");
  return python;
}

}  // namespace shardcheck
