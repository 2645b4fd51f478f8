#pragma once

#include <string_view>

#include "harness/checkpoint/formats/checkpoint.h"

namespace shardcheck {

// A folder often holds its model twice. The copy is auxiliary: it is compared with a copy on the
// other side, and not missed where there is none.

// Whether libraries use the name for the same model in another format or precision.
bool NamesCopy(std::string_view name);

// Whether publishers use the name for the same model under their own keys, which cannot be checked.
bool NamesOriginal(std::string_view name);

// If most tensors of `other` have the main model's keys, and all of those have its values, makes
// them and their ties auxiliary, and returns true. Either may be the other cast to another dtype.
// Reads all those values if `exactly`, and otherwise a few of each tensor.
bool MarkIfCopy(const Checkpoint& main, Checkpoint& other, bool exactly);

}  // namespace shardcheck
