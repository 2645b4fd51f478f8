// A patch in the coordinates of its two tensors.
#pragma once

#include <array>
#include <vector>

#include "harness/trace/map.h"

namespace shardcheck {

// Side 0 is the destination's tensor, and side 1 the source's.
struct StridedBox {
  struct Axis {
    int64_t count;
    // On each side, the one dimension that it runs along, and by how much.
    std::array<int, 2> dim;
    std::array<int64_t, 2> step;
    auto operator<=>(const Axis&) const = default;
  };

  // A side on which the patch is no box is flat: its shape is then its number of elements.
  std::array<bool, 2> flat;
  std::array<Shape, 2> shape;
  std::array<Shape, 2> start;
  std::vector<Axis> axes;
};

// Usually one box. `source` is empty, and the second side means nothing, unless `placed`.
std::vector<StridedBox> BoxesOf(const Lattice& where, const Shape& destination, const Shape& source,
                                bool placed);

}  // namespace shardcheck
