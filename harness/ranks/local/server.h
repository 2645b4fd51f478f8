#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/ranks/local/channel.h"

namespace shardcheck {

// What starts, signals and reaps ranks: a fork server here, or one on another machine.
class Server {
 public:
  struct Started {
    pid_t pid;
    // The driver's end of the rank's socket.
    Descriptor socket;
  };

  virtual ~Server() = default;

  // Waits for the imports. Returns false if they started CUDA, which a fork cannot use.
  // Throws BadImport.
  virtual bool AwaitReady(Seconds patience) = 0;
  // Only saves time: the ranks that start after this have torch's compiler imported.
  virtual void ImportCompiler() {}

  // What the rank prints comes to `log`, and its dumped stacks to `stacks`.
  virtual Started Start(const fs::path& log, const fs::path& stacks) = 0;
  virtual void DumpStacks(pid_t rank) = 0;
  // Kills the rank and its process group, and forgets it.
  virtual void Kill(pid_t rank) = 0;

  // "SIGSEGV" or "exit code 3" once the rank has ended. Throws Unavailable if the server has.
  virtual std::optional<std::string> Exit(pid_t rank) = 0;
  virtual pollfd Interest() const = 0;
  // Whether the ranks are a C++ program's.
  virtual bool compiled() const = 0;
};

// The other machines of a cluster.
class Peers {
 public:
  virtual ~Peers() = default;

  // A server for `file` on each. They must be destroyed before this is called again.
  virtual std::vector<std::unique_ptr<Server>> StartServers(const fs::path& file, bool preload) = 0;
  // The network interface by which this machine reaches them.
  virtual std::string interface() const = 0;
  // A name that no other world has in the cluster's store.
  virtual std::string NameWorld() = 0;
};

}  // namespace shardcheck
