#include "harness/checkpoint/formats/element_type.h"

#include <algorithm>
#include <array>

#include "harness/checkpoint/formats/bounds.h"
#include "harness/core/base/errors.h"

namespace shardcheck {
namespace {

const std::vector<ElementType>& ElementTypes() {
  static const std::vector<ElementType> types = [] {
    // In the order of DType.
    constexpr std::array kStorages = {"torch.BoolStorage",
                                      "torch.ByteStorage",
                                      "torch.CharStorage",
                                      "",
                                      "torch.ShortStorage",
                                      "",
                                      "torch.IntStorage",
                                      "",
                                      "torch.LongStorage",
                                      "",
                                      "",
                                      "torch.HalfStorage",
                                      "torch.BFloat16Storage",
                                      "torch.FloatStorage",
                                      "torch.DoubleStorage",
                                      "torch.ComplexFloatStorage",
                                      "torch.ComplexDoubleStorage"};
    SHARDCHECK_ASSERT(kStorages.size() == AllDTypes().size());
    std::vector<ElementType> all;
    for (const DTypeInfo& info : AllDTypes()) {
      all.push_back({info.name, info.safetensors_name, kStorages.at(all.size()), info.dtype});
    }
    all.insert(all.end(), {{"float8_e4m3fnuz", "F8_E4M3FNUZ", "", DType::kUInt8, false},
                           {"float8_e5m2fnuz", "F8_E5M2FNUZ", "", DType::kUInt8, false},
                           {"float8_e8m0fnu", "F8_E8M0", "", DType::kUInt8, false},
                           {"float4_e2m1fn_x2", "", "", DType::kUInt8, false},
                           {"complex32", "", "", DType::kUInt32, false},
                           {"float4_e2m1fn", "F4", "", DType::kUInt8, false, {2, 1}},
                           {"float6_e2m3fn", "F6_E2M3", "", DType::kUInt8, false, {4, 3}},
                           {"float6_e3m2fn", "F6_E3M2", "", DType::kUInt8, false, {4, 3}}});
    return all;
  }();
  return types;
}

const ElementType* FindType(std::string_view ElementType::*field, std::string_view name) {
  for (const ElementType& type : ElementTypes()) {
    if (!name.empty() && type.*field == name) return &type;
  }
  return nullptr;
}

}  // namespace

const ElementType& TypeOf(DType dtype) { return ElementTypes().at(static_cast<size_t>(dtype)); }

const ElementType* FindTorchType(std::string_view name) {
  if (name.starts_with("torch.")) name.remove_prefix(name.find('.') + 1);
  const ElementType* type = FindType(&ElementType::name, name);
  return type != nullptr && !type->is_packed() ? type : nullptr;
}

const ElementType* FindStorageType(std::string_view name) {
  if (name.ends_with("UntypedStorage")) return &TypeOf(DType::kUInt8);
  // Before torch 1.11, a storage's class told its device.
  const std::string leaf(name.substr(name.rfind('.') + 1));
  return FindType(&ElementType::storage_class, "torch." + leaf);
}

const ElementType* FindSafetensorsType(std::string_view name) {
  return FindType(&ElementType::safetensors_name, name);
}

void RequireShape(DType dtype, const Shape& shape) {
  if (shape.size() > kDimensionsMax) {
    throw BadInput(fmt::format("a tensor has over {} dimensions", kDimensionsMax));
  }
  // An empty tensor's other sizes are multiplied too, for its strides.
  Shape filled = shape;
  std::replace(filled.begin(), filled.end(), int64_t{0}, int64_t{1});
  if (ByteCount(dtype, filled).value_or(INT64_MAX) > kTensorBytesMax) {
    throw BadInput(
        fmt::format("the shape {} is negative, or overflows the limit of 1 TiB", Describe(shape)));
  }
}

Shape StoredShape(const ElementType& type, Shape shape) {
  RequireShape(type.dtype, shape);
  if (!type.is_packed()) return shape;
  const ElementType::Block& block = type.block;
  if (ElementCount(shape) % block.values != 0) {
    throw BadInput(fmt::format("the shape {} is no whole number of {} blocks, of {} values each",
                               Describe(shape), type.name, block.values));
  }
  if (shape.back() % block.values != 0) shape = {ElementCount(shape)};
  shape.back() = shape.back() / block.values * block.bytes;
  return shape;
}

}  // namespace shardcheck
