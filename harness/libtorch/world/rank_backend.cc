#include "harness/libtorch/world/rank_backend.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "harness/libtorch/world/wording.h"

namespace shardcheck::internal {
namespace {

template <typename T>
const T& Only(const char* op, const std::vector<T>& list) {
  TORCH_CHECK(list.size() == 1, op, " needs a list of one, but got a list of ", list.size());
  return list.front();
}

std::string NameDtype(const at::Tensor& tensor) {
  return std::string(c10::getDtypeNames(tensor.scalar_type()).first);
}

void CheckDtype(const Request& request, const at::Tensor& tensor) {
  TORCH_CHECK(tensor.defined(), request.call.op, " got an undefined tensor");
  TORCH_CHECK(NameDtype(tensor) == request.call.dtype, request.call.op, " got both ",
              request.call.dtype, " and ", NameDtype(tensor));
}

Span All(const at::Tensor& tensor) { return {tensor, 0, tensor.numel()}; }

void Fill(std::vector<Span>& spans, const at::Tensor& tensor) {
  std::fill(spans.begin(), spans.end(), All(tensor));
}

std::vector<Span> OneEach(const Request& request, const std::vector<at::Tensor>& tensors) {
  TORCH_CHECK(tensors.size() == request.sends.size(), request.call.op,
              " needs a tensor for each of ", request.sends.size(), " ranks, but got ",
              tensors.size());
  std::vector<Span> spans;
  for (const at::Tensor& tensor : tensors) {
    CheckDtype(request, tensor);
    spans.push_back(All(tensor));
  }
  return spans;
}

// Gives each member its number of `rows`, or an equal share if there are none.
std::vector<Span> Cut(const Request& request, const at::Tensor& tensor,
                      const std::vector<int64_t>& rows = {}) {
  CheckDtype(request, tensor);
  const std::string& op = request.call.op;
  const int64_t size = std::ssize(request.sends);
  const int64_t height = tensor.dim() == 0 ? 1 : tensor.size(0);
  if (rows.empty()) {
    const int64_t length = op == "all_to_all" ? height : tensor.numel();
    TORCH_CHECK(length % size == 0, op, " cannot share sizes ", tensor.sizes(), " equally among ",
                size, " ranks");
  } else {
    TORCH_CHECK(std::ssize(rows) == size && *std::min_element(rows.begin(), rows.end()) >= 0 &&
                    std::accumulate(rows.begin(), rows.end(), int64_t{0}) == height,
                op, " cannot split ", height, " rows among ", size, " ranks as ",
                c10::IntArrayRef(rows));
  }
  const int64_t width = height == 0 ? 0 : tensor.numel() / height;
  std::vector<Span> spans;
  for (int64_t i = 0, offset = 0; i < size; offset += spans[i++].count) {
    spans.push_back({tensor, offset, rows.empty() ? tensor.numel() / size : rows[i] * width});
  }
  return spans;
}

void CheckCount(const Request& request, int64_t expected, const Span& actual) {
  TORCH_CHECK(actual.count == expected, request.call.op, " got a part of ", actual.count,
              " elements where it needs ", expected);
}

void CheckOwnPart(const Request& request) {
  CheckCount(request, request.sends[request.index].count, request.receives[request.index]);
}

void SetReduction(Request& request, const c10d::ReduceOp& reduce) {
  constexpr auto kNames = std::to_array<const char*>(
      {"sum", "avg", "product", "min", "max", "band", "bor", "bxor", "premul_sum"});
  TORCH_CHECK(reduce.op_ < kNames.size(), request.call.op, " got an unknown reduce op");
  request.reduce = reduce;
  request.call.reduce = kNames[reduce.op_];
}

int PlaceOf(int rank, const std::vector<int>& members) {
  return static_cast<int>(std::find(members.begin(), members.end(), rank) - members.begin());
}

}  // namespace

RankBackend::RankBackend(int world_rank, int world, std::vector<int> members)
    : Backend(PlaceOf(world_rank, members), static_cast<int>(members.size())),
      members_(std::move(members)),
      name_(NameGroup(members_, world)) {}

Request RankBackend::NewRequest(const char* op) const {
  return {{op, name_, members_}, rank_, std::vector<Span>(size_), std::vector<Span>(size_)};
}

Request RankBackend::NewRequest(const char* op, const at::Tensor& part,
                                std::optional<int64_t> peer) const {
  TORCH_CHECK(part.defined(), op, " got an undefined tensor");
  Request request = NewRequest(op);
  request.call.count = part.numel();
  request.call.dtype = NameDtype(part);
  if (peer) {
    TORCH_CHECK(*peer >= 0 && *peer < size_, op, " names rank ", *peer, " in a group of ", size_);
    request.call.peer = members_[*peer];
  }
  return request;
}

WorkPtr RankBackend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  Request request = NewRequest("broadcast", Only("broadcast", tensors), options.rootRank);
  if (options.rootRank == rank_) {
    Fill(request.sends, tensors[0]);
  } else {
    request.receives[options.rootRank] = All(tensors[0]);
  }
  return Begin(std::move(request), [&](Backend& to) { return to.broadcast(tensors, options); });
}

WorkPtr RankBackend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  Request request = NewRequest("all_reduce", Only("all_reduce", tensors));
  SetReduction(request, options.reduceOp);
  Fill(request.sends, tensors[0]);
  Fill(request.receives, tensors[0]);
  return Begin(std::move(request), [&](Backend& to) { return to.allreduce(tensors, options); });
}

WorkPtr RankBackend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  Request request = NewRequest("reduce", Only("reduce", tensors), options.rootRank);
  SetReduction(request, options.reduceOp);
  request.sends[options.rootRank] = All(tensors[0]);
  if (options.rootRank == rank_) Fill(request.receives, tensors[0]);
  return Begin(std::move(request), [&](Backend& to) { return to.reduce(tensors, options); });
}

WorkPtr RankBackend::allgather(TensorLists& outputs, Tensors& inputs,
                               const c10d::AllgatherOptions& options) {
  Request request = NewRequest("all_gather", Only("all_gather", inputs));
  Fill(request.sends, inputs[0]);
  request.receives = OneEach(request, Only("all_gather", outputs));
  request.strided_receives = true;
  CheckOwnPart(request);
  return Begin(std::move(request),
               [&](Backend& to) { return to.allgather(outputs, inputs, options); });
}

WorkPtr RankBackend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                     const c10d::AllgatherOptions& options) {
  Request request = NewRequest("all_gather", input);
  Fill(request.sends, input);
  request.receives = Cut(request, output);
  CheckOwnPart(request);
  return Begin(std::move(request),
               [&](Backend& to) { return to._allgather_base(output, input, options); });
}

WorkPtr RankBackend::gather(TensorLists& outputs, Tensors& inputs,
                            const c10d::GatherOptions& options) {
  Request request = NewRequest("gather", Only("gather", inputs), options.rootRank);
  request.sends[options.rootRank] = All(inputs[0]);
  if (options.rootRank == rank_) {
    request.receives = OneEach(request, Only("gather", outputs));
    for (const Span& span : request.receives) CheckCount(request, request.call.count, span);
  } else {
    TORCH_CHECK(outputs.empty(), "gather takes outputs only on its root");
  }
  return Begin(std::move(request),
               [&](Backend& to) { return to.gather(outputs, inputs, options); });
}

WorkPtr RankBackend::scatter(Tensors& outputs, TensorLists& inputs,
                             const c10d::ScatterOptions& options) {
  Request request = NewRequest("scatter", Only("scatter", outputs), options.rootRank);
  request.receives[options.rootRank] = All(outputs[0]);
  if (options.rootRank == rank_) {
    request.sends = OneEach(request, Only("scatter", inputs));
    for (const Span& span : request.sends) CheckCount(request, request.call.count, span);
  } else {
    TORCH_CHECK(inputs.empty(), "scatter takes inputs only on its root");
  }
  return Begin(std::move(request),
               [&](Backend& to) { return to.scatter(outputs, inputs, options); });
}

WorkPtr RankBackend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                    const c10d::ReduceScatterOptions& options) {
  Request request = NewRequest("reduce_scatter", Only("reduce_scatter", outputs));
  SetReduction(request, options.reduceOp);
  request.sends = OneEach(request, Only("reduce_scatter", inputs));
  request.strided_sends = true;
  Fill(request.receives, outputs[0]);
  CheckOwnPart(request);
  return Begin(std::move(request),
               [&](Backend& to) { return to.reduce_scatter(outputs, inputs, options); });
}

WorkPtr RankBackend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                          const c10d::ReduceScatterOptions& options) {
  Request request = NewRequest("reduce_scatter", output);
  SetReduction(request, options.reduceOp);
  request.sends = Cut(request, input);
  Fill(request.receives, output);
  CheckOwnPart(request);
  return Begin(std::move(request),
               [&](Backend& to) { return to._reduce_scatter_base(output, input, options); });
}

WorkPtr RankBackend::alltoall(Tensors& outputs, Tensors& inputs,
                              const c10d::AllToAllOptions& options) {
  TORCH_CHECK(!inputs.empty(), "all_to_all got no inputs");
  Request request = NewRequest("all_to_all", inputs[0]);
  request.sends = OneEach(request, inputs);
  request.receives = OneEach(request, outputs);
  for (int i = 1; i < size_; ++i) request.call.count += request.sends[i].count;
  CheckOwnPart(request);
  return Begin(std::move(request),
               [&](Backend& to) { return to.alltoall(outputs, inputs, options); });
}

WorkPtr RankBackend::alltoall_base(at::Tensor& output, at::Tensor& input,
                                   std::vector<int64_t>& output_splits,
                                   std::vector<int64_t>& input_splits,
                                   const c10d::AllToAllOptions& options) {
  Request request = NewRequest("all_to_all", input);
  request.sends = Cut(request, input, input_splits);
  request.receives = Cut(request, output, output_splits);
  CheckOwnPart(request);
  return Begin(std::move(request), [&](Backend& to) {
    return to.alltoall_base(output, input, output_splits, input_splits, options);
  });
}

WorkPtr RankBackend::send(Tensors& tensors, int destination, int tag) {
  Request request = NewRequest("send", Only("send", tensors), destination);
  TORCH_CHECK(destination != rank_ && tag >= 0, "send needs another rank and a tag of 0 or more");
  request.call.tag = tag;
  request.sends[destination] = All(tensors[0]);
  return Begin(std::move(request), [&](Backend& to) { return to.send(tensors, destination, tag); });
}

WorkPtr RankBackend::recv(Tensors& tensors, int source, int tag) {
  Request request = NewRequest("recv", Only("recv", tensors), source);
  TORCH_CHECK(source != rank_ && tag >= 0, "recv needs another rank and a tag of 0 or more");
  request.call.tag = tag;
  request.receives[source] = All(tensors[0]);
  return Begin(std::move(request), [&](Backend& to) { return to.recv(tensors, source, tag); });
}

WorkPtr RankBackend::recvAnysource(Tensors& tensors, int tag) {
  Request request = NewRequest("recv", Only("recv", tensors));
  TORCH_CHECK(size_ > 1 && tag >= 0, "recv needs another rank and a tag of 0 or more");
  request.call.tag = tag;
  Fill(request.receives, tensors[0]);
  return Begin(std::move(request), [&](Backend& to) { return to.recvAnysource(tensors, tag); });
}

WorkPtr RankBackend::barrier(const c10d::BarrierOptions& options) {
  return Begin(NewRequest("barrier"), [&](Backend& to) { return to.barrier(options); });
}

Context MakeContext(int rank, int world, c10::Device device, GroupFactory make) {
  std::vector<int> everyone(world);
  std::iota(everyone.begin(), everyone.end(), 0);
  const Group all = make(everyone);
  const auto made = std::make_shared<std::map<std::vector<int>, Group>>();
  auto group = [=, make = std::move(make)](const std::vector<int>& members) {
    const bool ascending =
        std::adjacent_find(members.begin(), members.end(), std::greater_equal()) == members.end();
    TORCH_CHECK(ascending && PlaceOf(rank, members) < std::ssize(members) && members.front() >= 0 &&
                    members.back() < world,
                "a group needs ascending ranks below ", world, " that include rank ", rank,
                ", but got [", c10::Join(", ", members), "]");
    if (std::ssize(members) == world) return Group(all);
    Group& found = (*made)[members];
    if (!found) found = make(members);
    return found;
  };
  return {rank, world, device, all, std::move(group)};
}

}  // namespace shardcheck::internal
