#include "harness/libtorch/world/request.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include <cstring>

namespace shardcheck::internal {
namespace {

using c10d::ReduceOp;

void CheckSpans(const Request& request, const std::vector<Span>& spans, bool strided) {
  for (const Span& span : spans) {
    if (!span.tensor.defined()) continue;
    TORCH_CHECK(span.tensor.layout() == c10::kStrided && !span.tensor.is_meta(), request.call.op,
                " needs dense tensors that hold data");
    TORCH_CHECK(strided || span.tensor.is_contiguous(), request.call.op,
                " needs contiguous tensors, but got sizes ", span.tensor.sizes(), " with strides ",
                span.tensor.strides());
  }
}

void CheckReduction(const Request& request, c10::ScalarType dtype) {
  const ReduceOp::RedOpType op = request.reduce.op_;
  const bool integral = c10::isIntegralType(dtype, /*includeBool=*/true);
  bool possible = op == ReduceOp::SUM;
  if (op == ReduceOp::BAND || op == ReduceOp::BOR || op == ReduceOp::BXOR) possible = integral;
  if (op == ReduceOp::MIN || op == ReduceOp::MAX || op == ReduceOp::PRODUCT) {
    possible = !c10::isComplexType(dtype);
  }
  if (op == ReduceOp::AVG) possible = dtype != c10::kBool;
  if (op == ReduceOp::PREMUL_SUM) possible = !integral;
  TORCH_CHECK(possible, request.call.op, " cannot take the ", request.call.reduce, " of ",
              request.call.dtype);
}

at::Tensor HostCopy(const Request& request, const at::Tensor& tensor) {
  at::Tensor copy = tensor.to(c10::kCPU, tensor.scalar_type(), /*non_blocking=*/false,
                              /*copy=*/true, c10::MemoryFormat::Contiguous);
  if (request.reduce.op_ != ReduceOp::PREMUL_SUM) return copy;
  const auto* factor =
      dynamic_cast<c10d::NCCLPreMulSumSupplement*>(request.reduce.supplement_.get());
  TORCH_CHECK(factor != nullptr, "premul_sum needs a factor");
  return copy.mul_(factor->tensor_factor.defined() ? factor->tensor_factor.item<double>()
                                                   : factor->double_factor);
}

at::Tensor Flat(const Span& span) {
  return span.tensor.as_strided({span.count}, {1}, span.tensor.storage_offset() + span.offset);
}

void Accumulate(ReduceOp::RedOpType op, at::Tensor& total, const at::Tensor& term) {
  switch (op) {
    case ReduceOp::PRODUCT:
      total.mul_(term);
      break;
    case ReduceOp::MIN:
      total = total.minimum(term);
      break;
    case ReduceOp::MAX:
      total = total.maximum(term);
      break;
    case ReduceOp::BAND:
      total.bitwise_and_(term);
      break;
    case ReduceOp::BOR:
      total.bitwise_or_(term);
      break;
    case ReduceOp::BXOR:
      total.bitwise_xor_(term);
      break;
    default:
      total.add_(term);
  }
}

}  // namespace

void TakeInputs(Request& request) {
  const at::AutoDispatchBelowADInplaceOrView unseen;
  CheckSpans(request, request.sends, request.strided_sends);
  CheckSpans(request, request.receives, request.strided_receives);
  at::Tensor original;
  at::Tensor copy;
  for (Span& span : request.sends) {
    if (!span.tensor.defined()) continue;
    if (!span.tensor.is_same(original)) {
      original = span.tensor;
      if (!request.call.reduce.empty()) CheckReduction(request, original.scalar_type());
      copy = HostCopy(request, original);
    }
    span.tensor = copy;
  }
}

bool Agree(const Request& a, const Request& b) {
  const LedgerEntry& call = a.call;
  if (call.op != b.call.op || call.peer != b.call.peer || call.dtype != b.call.dtype ||
      call.reduce != b.call.reduce) {
    return false;
  }
  // Only calls with a root need this: two members that are not the root exchange nothing.
  if (call.peer >= 0 && call.count != b.call.count) return false;
  return a.sends[b.index].count == b.receives[a.index].count &&
         b.sends[a.index].count == a.receives[b.index].count;
}

at::Tensor ReduceFor(const std::vector<Request>& members, int index) {
  const at::AutoDispatchBelowADInplaceOrView unseen;
  const ReduceOp::RedOpType op = members[index].reduce.op_;
  at::Tensor total = Flat(members.front().sends[index]).clone();
  for (size_t i = 1; i < members.size(); ++i) Accumulate(op, total, Flat(members[i].sends[index]));
  if (op != ReduceOp::AVG) return total;
  const int64_t size = std::ssize(members);
  const bool integral = c10::isIntegralType(total.scalar_type(), /*includeBool=*/false);
  return integral ? total.div_(size, "trunc") : total.div_(size);
}

void CopySpan(const Span& from, const Span& to) {
  if (to.count == 0) return;
  const at::Tensor& target = to.tensor;
  if (target.is_cpu() && target.is_contiguous() && !target.is_conj() && !target.is_neg()) {
    const int64_t width = target.element_size();
    std::memcpy(static_cast<char*>(target.mutable_data_ptr()) + to.offset * width,
                static_cast<const char*>(from.tensor.const_data_ptr()) + from.offset * width,
                to.count * width);
    return;
  }
  const at::AutoDispatchBelowADInplaceOrView unseen;
  if (to.count == target.numel()) {
    target.copy_(Flat(from).view(target.sizes()));
  } else {
    Flat(to).copy_(Flat(from));
  }
}

}  // namespace shardcheck::internal
