#pragma once

#include <mutex>
#include <unordered_map>
#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"

namespace shardcheck {

// Finds the tensors of a checkpoint that may equal a given one, by a hash of a few of their values.
// It reads nothing until it is first asked. Any thread may ask.
class TwinIndex {
 public:
  explicit TwinIndex(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  // A few entries with the dtype and shape of `tensor`. None for one that is too small or too plain
  // for a match to mean anything, such as a norm's ones.
  std::vector<const Entry*> Candidates(const TensorSource& tensor);

 private:
  const Checkpoint& checkpoint_;
  std::once_flag built_;
  std::unordered_map<size_t, std::vector<const Entry*>> by_hash_;
};

}  // namespace shardcheck
