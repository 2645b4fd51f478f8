#pragma once

// How LibTorch's own process groups are made.

#include <chrono>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

#include "shardcheck/context.h"

namespace shardcheck::internal {

using StorePtr = c10::intrusive_ptr<c10d::Store>;

struct GroupSpec {
  // For this group alone.
  StorePtr store;
  std::string name;
  std::vector<int> members;
  // This rank's place in `members`.
  int index = 0;
  c10::Device device = c10::kCPU;
  std::chrono::milliseconds timeout{};
};

// Each returns once all members have called it.
using GroupMaker = void (*)(const GroupSpec& spec, Group& group);
void MakeGlooGroup(const GroupSpec& spec, Group& group);
// Defined in a module that is loaded on demand: call it through LoadNccl().
extern "C" void ShardcheckMakeNcclGroup(const GroupSpec& spec, Group& group);

// Loads libtorch_cuda without starting CUDA, so the process may still fork. LibTorch decides once
// whether it has CUDA, so this must come before anything asks. Throws BackendUnavailable.
void LoadCuda();

// Throws BackendUnavailable if this machine has no GPU of that index.
c10::Device RequireGpu(int index);

// Throws BackendUnavailable.
GroupMaker LoadNccl();

// The store at MASTER_ADDR and MASTER_PORT. With `may_serve` this process serves it, unless
// torchrun does.
StorePtr ConnectToMaster(bool may_serve, std::chrono::milliseconds timeout);

// A prefix for that store's keys, which outlive a restart by torchrun.
std::string KeyPrefix(const std::string& name);

}  // namespace shardcheck::internal
