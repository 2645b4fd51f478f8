// The only file that needs CUDA's headers, and the only one that is linked to libtorch_cuda.

#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using NcclGroup = c10d::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using NcclGroup = c10d::nccl2::ProcessGroupNCCL;
#endif

#include "harness/libtorch/world/groups.h"

namespace shardcheck::internal {

void ShardcheckMakeNcclGroup(const GroupSpec& spec, Group& group) {
  const auto options = NcclGroup::Options::create();
  options->timeout = spec.timeout;
  options->group_name = spec.name;
  options->global_ranks_in_group.assign(spec.members.begin(), spec.members.end());
  group = c10::make_intrusive<NcclGroup>(spec.store, spec.index,
                                         static_cast<int>(spec.members.size()), options);
  group->setGroupUid(spec.name);
  // Otherwise the members meet in their first call, and a barrier has to guess its GPU.
  group->setBoundDeviceId(spec.device);
  group->eagerConnectSingleDevice(spec.device);
}

}  // namespace shardcheck::internal
