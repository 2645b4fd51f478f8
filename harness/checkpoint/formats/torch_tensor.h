#pragma once

#include <optional>
#include <variant>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/checkpoint/formats/torch_file.h"

namespace shardcheck {

// The recorded call that would rebuild a tensor, without any Parameter or subclass round it.
struct TensorCall {
  // "_rebuild_tensor_v2", "_rebuild_wrapper_subclass" and so on.
  std::string_view function;
  Pickled arguments;
  // A subclass's own name, or empty.
  std::string_view subclass;
  // An object that Find() searches for its attributes, or a ShardedTensor's state.
  std::optional<Pickled> state;

  // Whether its data is in its state. The arguments then start with class, dtype and shape.
  bool is_wrapper() const { return function == "_rebuild_wrapper_subclass"; }
  bool is_distributed() const {
    return is_wrapper() && (subclass == "DTensor" || subclass == "ShardedTensor");
  }
};

// Nothing if `value` is no tensor.
std::optional<TensorCall> AsTensorCall(Pickled value);

// A tensor in one file.
struct DenseTensor {
  const ElementType* type;
  Shape shape;
  // It has the shape's dimensions, and starts at 0 in each.
  Chunk chunk;

  TensorSource Source() const { return {type->dtype, shape, {chunk}}; }
  // The same values as one run. Throws BadInput if they are not stored evenly spaced.
  Chunk Run() const;
};

// Reads a tensor or a bare storage, and checks that it lies within its bytes. Throws BadInput.
std::variant<DenseTensor, Unreadable> ReadTensor(const TorchFile& file, Pickled value,
                                                 const ReadOptions& options);

// For a tensor that a format cannot do without: throws BadInput if it is unreadable.
DenseTensor RequireTensor(const TorchFile& file, Pickled value);

}  // namespace shardcheck
