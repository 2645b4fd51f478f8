#pragma once

// Short forms of c10d's calls, for tests.

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include <vector>

#include "shardcheck/gtest_world.h"

namespace shardcheck::test {

using c10d::ReduceOp;
using testing::ElementsAre;
using testing::HasSubstr;
using Tensors = std::vector<at::Tensor>;
using TensorLists = std::vector<Tensors>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using End = WorldOutcome::End;
using RankEnding = RankOutcome::Ending;

// Values that tell which rank made them, and for which.
inline at::Tensor Part(const Context& context, int from, int to = 0, int64_t count = 3) {
  return at::arange(count, at::TensorOptions(context.device).dtype(at::kFloat))
      .add_(1000 * from + 10 * to + 1);
}

inline at::Tensor Blank(const Context& context, int64_t count = 3) {
  return at::full({count}, -1, at::TensorOptions(context.device).dtype(at::kFloat));
}

// One tensor for each rank of the world.
inline Tensors Each(const Context& context, const std::function<at::Tensor(int)>& make) {
  Tensors tensors;
  for (int rank = 0; rank < context.world; ++rank) tensors.push_back(make(rank));
  return tensors;
}

inline testing::AssertionResult Same(const at::Tensor& expected, const at::Tensor& actual) {
  if (expected.scalar_type() == actual.scalar_type() && expected.equal(actual)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << c10::str("expected\n", expected, "\nbut got\n", actual);
}

inline WorkPtr AllReduce(const Group& group, const at::Tensor& tensor,
                         const ReduceOp& op = ReduceOp::SUM) {
  Tensors tensors = {tensor};
  return group->allreduce(tensors, {.reduceOp = op});
}

inline WorkPtr Broadcast(const Group& group, const at::Tensor& tensor, int root) {
  Tensors tensors = {tensor};
  return group->broadcast(tensors, {.rootRank = root});
}

inline WorkPtr Send(const Group& group, const at::Tensor& tensor, int destination, int tag = 0) {
  Tensors tensors = {tensor};
  return group->send(tensors, destination, tag);
}

// From any source if `source` is -1.
inline WorkPtr Receive(const Group& group, const at::Tensor& tensor, int source, int tag = 0) {
  Tensors tensors = {tensor};
  return source < 0 ? group->recvAnysource(tensors, tag) : group->recv(tensors, source, tag);
}

inline void Barrier(const Context& context) { context.backend->barrier()->wait(); }

}  // namespace shardcheck::test
