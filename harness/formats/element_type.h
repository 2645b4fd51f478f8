#pragma once

#include <string_view>

#include "harness/tensor/tensor.h"

namespace shardcheck {

// A dtype as the formats spell it. There is one object for each, so pointers to them compare.
struct ElementType {
  std::string_view name;              // torch's, without "torch."
  std::string_view safetensors_name;  // Empty if safetensors has none.
  std::string_view storage_class;     // Empty if torch saves it in an untyped storage.
  // What holds its bits. For a type that is not `numeric`, an unsigned integer of its width: such
  // tensors are compared and copied bit for bit.
  DType dtype;
  bool numeric = true;
};

const ElementType& TypeOf(DType dtype);

// Null for an unknown name. The first two take "torch.float32" and "torch.FloatStorage".
const ElementType* FindTorchType(std::string_view name);
const ElementType* FindStorageType(std::string_view name);
const ElementType* FindSafetensorsType(std::string_view name);

// Throws BadInput for a negative size, or for a tensor that is over the limits.
void RequireShape(DType dtype, const Shape& shape);

}  // namespace shardcheck
