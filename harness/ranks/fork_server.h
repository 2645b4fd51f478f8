#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

#include "harness/protocol/subject.h"
#include "harness/ranks/channel.h"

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
};

// A process that has loaded torch, and forks ranks. It is the ranks' parent: it signals and reaps
// them, and kills them when this object or the whole driver goes.
class ForkServer {
 public:
  // Starts the interpreter without waiting for it. Throws BadImport.
  explicit ForkServer(const ForkServerOptions& options);
  ~ForkServer();
  ForkServer(const ForkServer&) = delete;
  ForkServer& operator=(const ForkServer&) = delete;

  // Waits for the imports. Returns false if they started CUDA, which a fork cannot use.
  // Throws BadImport.
  bool AwaitReady(Seconds patience);

  // The rank talks on `socket`, prints to `log` and dumps its stacks to `stacks`.
  pid_t Fork(Descriptor socket, const fs::path& log, const fs::path& stacks);
  void DumpStacks(pid_t rank);
  // Kills the rank and its process group, and forgets it.
  void Kill(pid_t rank);

  // "SIGSEGV" or "exit code 3" once the rank has ended. Throws Unavailable if the server has.
  std::optional<std::string> Exit(pid_t rank);
  pollfd Interest() const { return channel_.Interest(); }
  bool compiled() const { return IsCompiled(options_.file); }

 private:
  std::optional<Json> AwaitReply(Seconds patience);
  // Notes exits, and returns the first message of another kind.
  std::optional<Json> Poll();
  void RequireProgramReady(const std::optional<Json>& reply, Seconds patience) const;
  [[noreturn]] void RefuseImport(const Json& error) const;

  ForkServerOptions options_;
  fs::path log_;
  Channel channel_{Descriptor()};
  pid_t pid_ = -1;
  bool ready_ = false;
  std::map<pid_t, std::optional<std::string>> exits_;
};

}  // namespace shardcheck
