#pragma once

#include <optional>

#include "harness/search/result.h"

namespace shardcheck {

// Where the first wrong tensor of `failure` is wrong, and which rank holds each part, on a grid of
// at most 32 by 64 cells. Nothing for a failure that has no wrong values to show.
std::optional<Json> EncodeHeat(const Failure& failure);

}  // namespace shardcheck
