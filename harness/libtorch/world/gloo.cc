#include <cstdlib>
#include <sstream>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "harness/libtorch/world/groups.h"

namespace shardcheck::internal {

void MakeGlooGroup(const GroupSpec& spec, Group& group) {
  using c10d::ProcessGroupGloo;
  const auto options = ProcessGroupGloo::Options::create(spec.timeout);
  options->group_name = spec.name;
  options->global_ranks_in_group.assign(spec.members.begin(), spec.members.end());
  const char* chosen = std::getenv("GLOO_SOCKET_IFNAME");
  std::istringstream interfaces(chosen == nullptr ? "" : chosen);
  for (std::string name; std::getline(interfaces, name, ',');) {
    options->devices.push_back(ProcessGroupGloo::createDeviceForInterface(name));
  }
  if (options->devices.empty()) {
    options->devices.push_back(ProcessGroupGloo::createDeviceForHostname("127.0.0.1"));
  }
  options->threads = 2 * static_cast<int>(options->devices.size());
  group = c10::make_intrusive<ProcessGroupGloo>(spec.store, spec.index,
                                                static_cast<int>(spec.members.size()), options);
}

}  // namespace shardcheck::internal
