#pragma once

#include <span>

#include "harness/checkpoint/tools/draft.h"
#include "harness/checkpoint/tools/result.h"

namespace shardcheck {

// Each streams the first replica of the entries, which must all be tensors. Both throw BadInput.

// Tied tensors are written once for each key, since the format cannot share them.
void WriteSafetensors(std::span<const Entry* const> entries, const Draft& draft,
                      const OnProgress& progress);

// A flat dict that torch.load(weights_only=True) opens. `ties` is as FindTies gives it, and tied
// tensors share a storage.
void WriteTorchZip(std::span<const Entry* const> entries, const std::vector<size_t>& ties,
                   const Draft& draft, const OnProgress& progress);

}  // namespace shardcheck
