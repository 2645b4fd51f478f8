#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "harness/checkpoint/formats/element_type.h"
#include "harness/checkpoint/formats/file.h"
#include "harness/core/tensor/tensor.h"

namespace shardcheck {

struct SafetensorsEntry {
  std::string key;
  std::string dtype_name;
  // Null if the name is unknown.
  const ElementType* type = nullptr;
  Shape shape;
  // In the file.
  int64_t begin = 0;
  int64_t end = 0;
};

struct SafetensorsHeader {
  // In the header's order. Their keys are unique, and they account for every byte of the data.
  std::vector<SafetensorsEntry> entries;
  std::map<std::string, std::string> metadata;
};

// Throws BadInput; the caller names the file.
SafetensorsHeader ReadSafetensorsHeader(const FileRange& range);

// Gives each entry its place from its type and shape, and returns the bytes before the data.
// Throws BadInput for an entry that the format cannot hold.
std::string EncodeSafetensorsHeader(SafetensorsHeader& header);

// The header lists the tensors in the order given. Tied tensors are written once for each key.
std::string EncodeSafetensors(const State& state);

// Returns the tensors in the header's order. Throws BadInput; the caller names the file.
State DecodeSafetensors(std::string_view bytes);

}  // namespace shardcheck
