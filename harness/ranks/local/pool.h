#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "harness/protocol/executor.h"
#include "harness/ranks/local/fork_server.h"
#include "harness/ranks/local/world.h"

namespace shardcheck {

struct Backend {
  std::string ranks = "gloo";
  std::string device = "cpu";
  int gpus = 0;

  bool operator==(const Backend&) const = default;
};

// Whether a rank's ending leaves its process fit for another case. An exception does, unless a
// process group or a GPU may have raised it.
bool EndedCleanly(const RankRecord& record);

// The fork servers of a pool on this machine. They start at once, and are not waited for.
struct LocalServers {
  // Without a `file`, they import torch while it is not yet known.
  LocalServers(const std::string& python, const std::optional<fs::path>& file, bool preload = true,
               const Peers* peers = nullptr);

  ScratchFolder scratch;
  std::vector<std::unique_ptr<ForkServer>> servers;
};

// Ranks for one file of subjects: a Python file under one interpreter, or a program. It keeps a
// warm world of each size, and replaces one that lost a rank, left calls unmatched or changed
// global state.
class Pool : public Executor {
 public:
  // `file` may be empty. With `peers`, which must outlive the pool, ranks take turns among the
  // machines, starting with this one. `spare` may have servers of this interpreter without a file.
  // Throws BadImport.
  Pool(const std::string& python, const fs::path& file, Seconds step_timeout,
       Peers* peers = nullptr, std::unique_ptr<LocalServers> spare = nullptr);

  // Another pool on the same interpreters and backend, which another thread may use.
  std::unique_ptr<Pool> Sibling(Seconds step_timeout) const;
  // Whether the interpreters are still there.
  bool IsServed() const;

  // The interpreter's "environment" and the file's "subjects".
  const Json& introduction() const { return introduction_; }

  // Applies to all later requests.
  void Use(const Backend& backend);
  // Says that cases will wrap modules in torch.compile.
  void ExpectCompiler();

  Evidence Perform(const std::string& subject, int world, const Steps& steps, const State& source,
                   bool fresh) override;
  Evidence PerformAlone(const std::string& subject, int world, const Steps& steps,
                        size_t turn) override;
  void Reset() override { worlds_.clear(); }
  std::optional<std::string> Lacks(const std::string& capability) override;
  bool HasValues() const override { return backend_.ranks != "fake"; }
  std::optional<fs::path> CaseFolder() override;

  // Tries a capability on `world` ranks, and returns why it failed.
  std::optional<std::string> Probe(const std::string& capability, int world);

 private:
  struct WarmWorld {
    int key;  // The size, or kSingleDevice.
    std::unique_ptr<World> world;
    std::vector<Json> global_states;
    int groups_made = 0;
    bool used = false;
  };

  // Destroyed from the last: the servers, then the folder.
  struct Hosts {
    // Its servers have moved to the next member.
    std::unique_ptr<LocalServers> local;
    std::vector<std::unique_ptr<Server>> servers;
    // Numbers the folders of worlds and of siblings.
    std::atomic<int> folders_made = 0;
  };

  Pool(const Pool& first, Seconds step_timeout);

  fs::path NewFolderName(std::string_view kind) const;
  // Returns whether they can fork ranks.
  bool Adopt(std::unique_ptr<LocalServers> local, const fs::path& file, bool preload);
  WarmWorld StartWorld(int key, size_t turn = 0);
  WarmWorld TakeWorld(int key, bool fresh);
  // Runs a program's single device or its simulated ranks, which one process does for every size.
  Evidence Simulate(int world, Json request, std::string_view blob, bool fresh);
  Evidence Request(int key, const Json& request, std::string_view blob, bool fresh);
  Evidence RequestOnce(int key, const Json& request, std::string_view blob, bool fresh);
  bool IsReusable(WarmWorld& warm, const Evidence& evidence) const;

  Peers* peers_;
  Seconds step_timeout_;
  Seconds start_timeout_;
  Backend backend_;
  Json introduction_;
  std::map<std::string, std::optional<std::string>> lacks_;
  // Whether a backend has been chosen. Until then, a process may have to count the GPUs.
  bool in_use_ = false;
  std::shared_ptr<Hosts> hosts_;
  fs::path case_folder_;
  // Most recently used first.
  std::list<WarmWorld> worlds_;
};

}  // namespace shardcheck
