#pragma once

#include <string>
#include <vector>

#include "harness/core/compare/causes.h"

namespace shardcheck {

// A tensor whose values are wrong, though its shape and dtype are right.
struct WrongTensor {
  std::string_view key;
  const TensorSource* expected;
  const TensorSource* actual;
  Errors errors;
  // Empty while none is known.
  std::string cause;
};

// ZeRO and FSDP flatten parameters into one vector and cut that among the ranks. Joining the
// partitions in the wrong order moves long runs of values within and between tensors.
//
// Gives that cause to each tensor that has none, if every wrong value of it lies in such a run, or
// is padding. Where nothing was moved, it reads only a small sample. Requires one dtype.
void FindMovedRuns(std::vector<WrongTensor>& tensors);

}  // namespace shardcheck
