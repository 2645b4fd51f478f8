// Reads one tensor's patches from what it held after each pass.
#pragma once

#include <vector>

#include "harness/trace/passes.h"

namespace shardcheck {

// A map with no order in it would outgrow the memory.
inline constexpr size_t kPatchesMax = 1 << 20;

// One tensor of one rank, after each pass.
using Readings = std::vector<const Tensor*>;

// Finds copies, constants and poison, and takes all else for computed. `readings` are of the fresh
// values and then of each digit. Returns false past kPatchesMax.
bool DecodeCopies(const Coder& coder, const Readings& readings, MappedTensor& tensor);

// Finds every fate anew. `readings` are of the ramp, of the high and the low level, and then of
// each bit. Requires the patches of DecodeCopies.
bool DecodeFunctions(const Coder& coder, const Readings& readings, MappedTensor& tensor);

}  // namespace shardcheck
