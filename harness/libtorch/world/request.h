#pragma once

#include <ATen/core/Tensor.h>

#include <torch/csrc/distributed/c10d/Types.hpp>
#include <vector>

#include "shardcheck/outcome.h"

namespace shardcheck::internal {

// A run of a tensor's elements, in row-major order. Without a tensor, nothing at all.
struct Span {
  at::Tensor tensor;
  int64_t offset = 0;
  int64_t count = 0;
};

// One rank's part in a call. Every call has this one form: what member i has in `sends[j]` goes to
// member j's `receives[i]`. A call that reduces names one span as the place for every member.
struct Request {
  LedgerEntry call;
  // The caller's place in `call.members`.
  int index = 0;
  std::vector<Span> sends;
  std::vector<Span> receives;
  c10d::ReduceOp reduce;
  // Whether Gloo and NCCL both accept strided tensors there, because they copy them.
  bool strided_sends = false;
  bool strided_receives = false;
};

// Replaces what `request` sends by copies in host memory, so that peers may read them at any time
// and on any CUDA stream. Throws c10::Error for tensors that a real backend would refuse or
// misread.
void TakeInputs(Request& request);

// Whether two members' parts in one collective fit together.
bool Agree(const Request& a, const Request& b);

// Reduces, in rank order, what `members` send to member `index`. Requires TakeInputs on each.
at::Tensor ReduceFor(const std::vector<Request>& members, int index);

// Like a real backend, this is unseen by autograd. Requires `from` to be an input that TakeInputs
// made, or a reduction, of the count and dtype of `to`.
void CopySpan(const Span& from, const Span& to);

}  // namespace shardcheck::internal
