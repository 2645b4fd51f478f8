#pragma once

#include <optional>
#include <string>

#include "harness/checkpoint/formats/listing.h"

namespace shardcheck {

// A small file that names the subfolder to load: DeepSpeed's `latest` and `latest_universal`,
// Megatron's and verl's `latest_checkpointed_iteration.txt`, or a hub cache's `refs/main`.
struct StepPointer {
  // Both are relative to the folder.
  std::string file;
  std::string target;
};

// Throws BadFile if the pointer is damaged, or names what is not there.
std::optional<StepPointer> FindStepPointer(const Listing& listing);

// Whether it is a `models--*` folder, with one snapshot for each revision.
bool IsHubCache(const Listing& listing);

}  // namespace shardcheck
