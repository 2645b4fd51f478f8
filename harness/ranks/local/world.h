#pragma once

#include <memory>
#include <vector>

#include "harness/protocol/evidence.h"
#include "harness/ranks/local/server.h"

namespace shardcheck {

struct Patience {
  // How long one step may take.
  Seconds step;
  // Once a rank has failed, how long those that are still working get to end by themselves.
  Seconds settle;
  // Whether those who wait for a dead rank get that time too, to handle the error that is coming.
  bool for_handlers = false;
};

// Rank processes that are supervised together. They are killed with this object.
class World {
 public:
  // Forks rank r from servers[(r + turn) % servers.size()], which must outlive the world. Creates
  // `folder` for logs, and removes it at the end.
  World(const std::vector<std::unique_ptr<Server>>& servers, int size, fs::path folder,
        size_t turn = 0);
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int size() const { return static_cast<int>(ranks_.size()); }
  const fs::path& folder() const { return folder_; }

  // Sends each rank its request, and watches until all have finished, one has failed, a deadlock
  // is proved or a step is overdue. The world may be used again only if every rank has ended.
  Evidence Exchange(const std::vector<Packet>& requests, const Patience& patience);

  // Has the only process of this world simulate `size` ranks, and waits for what came of them.
  Evidence Host(const Packet& request, int size, Seconds patience);

 private:
  struct Process {
    Process(Server& parent, const fs::path& stem);
    ~Process() { server.Kill(pid); }
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;

    Server& server;
    fs::path log;
    fs::path stacks;
    Channel channel{Descriptor()};
    pid_t pid;
    // The position of the call that a C++ rank says it waits for, or -1.
    int awaited = -1;
  };

  // Returns whether anything was heard.
  bool Listen(Evidence& evidence);
  void AwaitNews(Seconds patience) const;
  bool HasSettled(const Evidence& evidence, const Patience& patience) const;
  bool AwaitsUnmatched(const Evidence& evidence, int rank) const;
  bool ProveDeadlock(Evidence& evidence);
  void SampleStacks(Evidence& evidence);
  Evidence Conclude(Evidence evidence, Evidence::End end) const;

  fs::path folder_;
  std::vector<std::unique_ptr<Process>> ranks_;
};

}  // namespace shardcheck
