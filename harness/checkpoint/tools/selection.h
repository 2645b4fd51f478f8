#pragma once

#include <string>
#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"

namespace shardcheck {

struct KeyFilter {
  // Globs. With none to include, all keys are.
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  bool tensors_only = false;
};

// Opens "PATH" or "PATH::PREFIX", which keeps the keys under "PREFIX." and strips that.
// Throws BadInput, also if no key is under the prefix.
Checkpoint OpenSelected(const std::string& argument, const ReadOptions& options);

// Applies each "OLD=NEW" in order: it replaces the first OLD in a key, or with "^OLD" only one that
// starts the key. Throws BadInput for a malformed rule, or if two keys become one.
void RenameKeys(const std::vector<std::string>& rules, Checkpoint& checkpoint);

void FilterKeys(const KeyFilter& filter, Checkpoint& checkpoint);

// The key without the parts that wrappers add. DDP's `module` is also a legal child's name, so it
// goes only if asked.
std::string Unwrapped(std::string_view key, bool with_module);

// Throws BadInput if two keys become one.
void UnwrapKeys(Checkpoint& checkpoint);

// Throws BadFile for the first tensor that has a hole or an overlap.
void RequireIntact(const Checkpoint& checkpoint);

// The part of that which `inspect` needs: throws BadInput for a key under which ranks' files do not
// fit together, or that stands for a further model that is damaged.
void RequireRanksFit(const Checkpoint& checkpoint);

// For each entry, the first entry whose tensor is the same view of the same bytes, or else itself.
std::vector<size_t> FindTies(const Checkpoint& checkpoint);

}  // namespace shardcheck
