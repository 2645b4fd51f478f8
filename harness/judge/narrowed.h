#pragma once

#include <set>
#include <string>

#include "harness/judge/tensors.h"

namespace shardcheck {

// FSDP1's mixed precision casts buffers in place, when its user asks for that. `sharded_report`
// says which. This gives them the `built` model's dtype again in `evidence`, and loosens their
// `tolerances` to the narrow dtype's. Returns a note for each.
std::set<std::string> AllowNarrowedBuffers(const std::string& sharded_report, const Report& built,
                                           Evidence& evidence, Tolerances& tolerances);

// A rank may keep a non-persistent buffer in a wider dtype, as rotary tables often are. This gives
// such buffers the `built` model's dtype in `evidence`.
void AllowWiderBuffers(const Report& built, Evidence& evidence);

}  // namespace shardcheck
