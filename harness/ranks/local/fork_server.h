#pragma once

#include <sys/types.h>

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "harness/protocol/subject.h"
#include "harness/ranks/local/server.h"

namespace shardcheck {

struct ForkServerOptions {
  std::string python;
  // Holds the `shardcheck` package under embedded/. The server removes it if the driver dies.
  fs::path scratch;
  // The subjects' file, or empty. A program with C++ subjects is its own server.
  fs::path file;
  // Whether the server imports the file, or leaves that to each rank.
  bool preload = true;
  int hash_seed = 0;
  // By which ranks reach other machines. Empty keeps them on loopback.
  std::string interface;
  // If given, the server forks nothing, and takes these arguments to meeting.py.
  Json meeting;
  // Whether the interpreter imports torch and then waits for Assign to name the file.
  bool awaits_file = false;
};

// Writes the `shardcheck` package where a server with this scratch folder looks for it. The folder
// that SHARDCHECK_PYTHON_SOURCE names stands in for the embedded package.
void ExtractPackage(const fs::path& scratch);

// A process that has loaded torch, and forks ranks. It is the ranks' parent: it signals and reaps
// them, and kills them when this object or the whole driver goes.
class ForkServer : public Server {
 public:
  // Starts the interpreter without waiting for it. Throws BadImport.
  explicit ForkServer(const ForkServerOptions& options);
  ~ForkServer() override;
  ForkServer(const ForkServer&) = delete;
  ForkServer& operator=(const ForkServer&) = delete;

  // Gives a server that was started without one its Python file.
  void Assign(const fs::path& file);

  bool AwaitReady(Seconds patience) override;
  void ImportCompiler() override;
  Started Start(const fs::path& log, const fs::path& stacks) override;
  void DumpStacks(pid_t rank) override;
  void Kill(pid_t rank) override;
  std::optional<std::string> Exit(pid_t rank) override;
  pollfd Interest() const override;
  bool compiled() const override { return IsCompiled(options_.file); }

  // Starts a rank that talks on `socket`.
  pid_t Fork(Descriptor socket, const fs::path& log, const fs::path& stacks);
  // What the server said when it was ready.
  const Json& greeting() const { return greeting_; }

 private:
  std::optional<Json> AwaitReply(Seconds patience);
  // Notes exits, and returns the first message of another kind.
  std::optional<Json> Poll();
  void RequireProgramReady(const std::optional<Json>& reply, Seconds patience) const;
  [[noreturn]] void RefuseImport(const Json& error) const;

  // Several pools, each on a thread of its own, may start and end ranks.
  mutable std::mutex mutex_;
  ForkServerOptions options_;
  fs::path log_;
  Channel channel_{Descriptor()};
  pid_t pid_ = -1;
  bool ready_ = false;
  Json greeting_;
  std::map<pid_t, std::optional<std::string>> exits_;
};

}  // namespace shardcheck
