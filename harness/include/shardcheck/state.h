#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <string>
#include <variant>

#include "shardcheck/placement.h"

namespace shardcheck {

// Whole tensors by key.
using StateDict = std::map<std::string, at::Tensor>;

// One rank's part of a tensor.
struct LocalTensor {
  at::Tensor local;
  // Of the whole tensor. A subject may leave out both of these, and be traced.
  Shape shape = {};
  std::variant<Whole, OnMesh, Segments> layout = {};
};

// One rank's parts by key.
using LocalStateDict = std::map<std::string, LocalTensor>;

// Returns contiguous CPU tensors that own their memory. Throws std::runtime_error, naming the file,
// if it cannot be read or is not safetensors.
StateDict ReadSafetensors(const std::filesystem::path& path);

}  // namespace shardcheck
