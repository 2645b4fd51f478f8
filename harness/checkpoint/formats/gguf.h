#pragma once

#include "harness/checkpoint/formats/checkpoint.h"

namespace shardcheck {

// Reads GGUF of version 2 or 3. Shapes are given outermost first, as torch gives them. A quantised
// tensor is its blocks, bit for bit. The metadata is auxiliary. Throws BadInput.
Checkpoint ReadGguf(const FileRange& range);

}  // namespace shardcheck
