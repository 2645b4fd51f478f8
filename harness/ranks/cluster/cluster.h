#pragma once

#include <memory>
#include <string>
#include <vector>

#include "harness/ranks/cluster/launch.h"

namespace shardcheck {

// The first machine's view of the others, each of which runs ServeCluster.
class Cluster : public Peers {
 public:
  // Waits until all have called. Throws Unavailable.
  Cluster(const Launch& launch, const std::string& python);
  ~Cluster() override;
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;

  std::vector<std::unique_ptr<Server>> StartServers(const fs::path& file, bool preload) override;
  std::string interface() const override { return interface_; }
  std::string NameWorld() override;

  int machines() const { return static_cast<int>(controls_.size()) + 1; }

 private:
  class RemoteServer;

  Descriptor listener_;
  std::string token_;
  Meeting meeting_;
  // That of machine 1 first.
  std::vector<std::unique_ptr<Channel>> controls_;
  std::string interface_;
  int requests_made_ = 0;
  int worlds_named_ = 0;
};

}  // namespace shardcheck
