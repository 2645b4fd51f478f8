#include "harness/libtorch/reference/convert.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "harness/libtorch/reference/require.h"

namespace shardcheck {
namespace {

constexpr auto kTorchDTypes = std::to_array<std::pair<DType, at::ScalarType>>({
    {DType::kBool, at::kBool},
    {DType::kUInt8, at::kByte},
    {DType::kInt8, at::kChar},
    {DType::kUInt16, at::kUInt16},
    {DType::kInt16, at::kShort},
    {DType::kUInt32, at::kUInt32},
    {DType::kInt32, at::kInt},
    {DType::kUInt64, at::kUInt64},
    {DType::kInt64, at::kLong},
    {DType::kFloat8E4M3, at::kFloat8_e4m3fn},
    {DType::kFloat8E5M2, at::kFloat8_e5m2},
    {DType::kFloat16, at::kHalf},
    {DType::kBFloat16, at::kBFloat16},
    {DType::kFloat32, at::kFloat},
    {DType::kFloat64, at::kDouble},
    {DType::kComplex64, at::kComplexFloat},
    {DType::kComplex128, at::kComplexDouble},
});

}  // namespace

DType FromTorch(at::ScalarType dtype) {
  for (const auto& [ours, theirs] : kTorchDTypes) {
    if (theirs == dtype) return ours;
  }
  Refuse("shardcheck does not know the dtype ", dtype);
}

at::ScalarType ToTorch(DType dtype) {
  for (const auto& [ours, theirs] : kTorchDTypes) {
    if (ours == dtype) return theirs;
  }
  throw std::logic_error(c10::str("no torch dtype is listed for ", Info(dtype).name));
}

Tensor FromTorch(const at::Tensor& tensor) {
  RequireValues(tensor, "the tensor");
  const DType dtype = FromTorch(tensor.scalar_type());
  const at::Tensor dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
  std::string bytes(dense.nbytes(), '\0');
  std::copy_n(static_cast<const char*>(dense.const_data_ptr()), bytes.size(), bytes.data());
  return {dtype, dense.sizes().vec(), std::move(bytes)};
}

at::Tensor ToTorch(const Tensor& tensor) {
  at::Tensor result = at::empty(tensor.shape(), ToTorch(tensor.dtype()));
  std::copy(tensor.bytes().begin(), tensor.bytes().end(), static_cast<char*>(result.data_ptr()));
  return result;
}

StateDict ToTorch(const State& state) {
  StateDict result;
  for (const NamedTensor& entry : state) result[entry.key] = ToTorch(entry.tensor);
  return result;
}

Layout LayoutOf(const LocalTensor& part) {
  return std::visit([](const auto& layout) -> Layout { return layout; }, part.layout);
}

Holding Hold(const std::string& key, const LocalTensor& part, bool values) {
  const at::Tensor& local = part.local;
  Require(local.defined(), "the tensor is undefined");
  Require(local.layout() == at::kStrided, "the tensor is not dense");
  Holding holding = {.key = key,
                     .dtype = FromTorch(local.scalar_type()),
                     .shape = part.shape,
                     .layout = LayoutOf(part),
                     .local_shape = local.sizes().vec(),
                     .meta = local.is_meta(),
                     .contiguous = local.is_contiguous()};
  if (holding.meta) return holding;
  if (local.numel() > 0) holding.address = reinterpret_cast<uintptr_t>(local.const_data_ptr());
  if (values) holding.local = FromTorch(local);
  return holding;
}

LocalTensor ToTorch(const Holding& holding) {
  Require(holding.local.has_value(), "the tensor is on the meta device, and has no values");
  LocalTensor part = {ToTorch(*holding.local), holding.shape, Whole{}};
  if (const auto* on_mesh = std::get_if<OnMesh>(&holding.layout)) part.layout = *on_mesh;
  if (const auto* cut = std::get_if<Segments>(&holding.layout)) part.layout = *cut;
  return part;
}

}  // namespace shardcheck
