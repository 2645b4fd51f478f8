#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <vector>

namespace shardcheck {

using Group = c10::intrusive_ptr<c10d::Backend>;

// What code knows about the rank that it runs on. It is the same for simulated and real ranks.
struct Context {
  int rank = 0;
  int world = 1;
  c10::Device device = c10::kCPU;
  // All ranks.
  Group backend;
  // Makes the group of `members`, which are ascending ranks of the world and include this one.
  // Each member calls it, and no other rank. A second call with the same members gives the same
  // group.
  std::function<Group(const std::vector<int>& members)> group;
};

}  // namespace shardcheck
