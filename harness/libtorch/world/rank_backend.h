#pragma once

#include <c10/util/FunctionRef.h>

#include <string>
#include <vector>

#include "harness/libtorch/world/request.h"
#include "shardcheck/context.h"

namespace shardcheck::internal {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

// One rank's handle on a group, simulated or real. It checks the arguments of each c10d call, and
// turns them into a Request. Bad arguments raise c10::Error before anything is communicated.
class RankBackend : public c10d::Backend {
 public:
  using Tensors = std::vector<at::Tensor>;
  using TensorLists = std::vector<Tensors>;

  RankBackend(int world_rank, int world, std::vector<int> members);

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) final;
  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) final;
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) final;
  WorkPtr allgather(TensorLists& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) final;
  WorkPtr gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) final;
  WorkPtr scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) final;
  WorkPtr reduce_scatter(Tensors& outputs, TensorLists& inputs,
                         const c10d::ReduceScatterOptions& options) final;
  WorkPtr alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) final;
  WorkPtr send(Tensors& tensors, int destination, int tag) final;
  WorkPtr recv(Tensors& tensors, int source, int tag) final;
  WorkPtr recvAnysource(Tensors& tensors, int tag) final;
  WorkPtr barrier(const c10d::BarrierOptions& options) final;

  // Every LibTorch has these names; the newer all_gather_single and its kin forward to them.
  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions& options) final;
  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& options) final;
  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_splits,
                        std::vector<int64_t>& input_splits,
                        const c10d::AllToAllOptions& options) final;

  // A call without tensors.
  Request NewRequest(const char* op) const;

 protected:
  // Makes the same call on another backend.
  using Forward = c10::function_ref<WorkPtr(c10d::Backend&)>;

  virtual WorkPtr Begin(Request request, Forward forward) = 0;

  int world_rank() const { return members_[rank_]; }

 private:
  // `part` gives the count and the dtype. `peer` is a rank of the group.
  Request NewRequest(const char* op, const at::Tensor& part,
                     std::optional<int64_t> peer = std::nullopt) const;

  std::vector<int> members_;
  std::string name_;
};

// Makes one rank's handle on the group of `members`.
using GroupFactory = std::function<Group(const std::vector<int>& members)>;

// Calls `make` for all ranks at once, and later for each sub-group on its first use.
Context MakeContext(int rank, int world, c10::Device device, GroupFactory make);

}  // namespace shardcheck::internal
