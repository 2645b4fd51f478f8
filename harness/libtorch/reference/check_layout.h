#pragma once

#include "shardcheck/placement.h"

namespace shardcheck {

// Throws std::invalid_argument unless a tensor of `shape` can have `layout`.
void CheckLayout(const OnMesh& layout, const Shape& shape);
void CheckLayout(const Segments& layout, const Shape& shape);

}  // namespace shardcheck
