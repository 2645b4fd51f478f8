#pragma once

#include <string>
#include <string_view>

#include "harness/tensor/tensor.h"

namespace shardcheck {

// The header lists the tensors in the order given. Tied tensors are written once for each key.
std::string EncodeSafetensors(const State& state);

// Returns the tensors in the header's order. Throws BadInput or a Json::exception for bytes that
// are not safetensors; the caller names the file.
State DecodeSafetensors(std::string_view bytes);

}  // namespace shardcheck
