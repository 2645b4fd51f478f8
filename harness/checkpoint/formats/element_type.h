#pragma once

#include <string_view>

#include "harness/core/tensor/tensor.h"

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
  // Set for a type that torch does not have, whose values are packed into blocks of bytes.
  struct Block {
    int values = 0;
    int bytes = 0;
  } block;

  bool is_packed() const { return block.values > 0; }
};

const ElementType& TypeOf(DType dtype);

// Null for an unknown name. The first two take "torch.float32" and "torch.FloatStorage".
const ElementType* FindTorchType(std::string_view name);
const ElementType* FindStorageType(std::string_view name);
const ElementType* FindSafetensorsType(std::string_view name);

// Throws BadInput for a negative size, or for a tensor that is over the limits.
void RequireShape(DType dtype, const Shape& shape);

// The shape of what holds a tensor's bits: its own or, for a packed type, that of its bytes, in
// rows if those end with a block. Throws BadInput as RequireShape does, or for part of a block.
Shape StoredShape(const ElementType& type, Shape shape);

}  // namespace shardcheck
