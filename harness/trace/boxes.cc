#include "harness/trace/boxes.h"

#include <algorithm>
#include <optional>

namespace shardcheck {
namespace {

// Two or three unrelated parts may be evenly spaced by chance.
constexpr int64_t kChanceCountMax = 3;

Shape StridesOf(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

// Splits each axis that runs through several dimensions of one side.
void SplitAtDimensions(Lattice& lattice, size_t side, const Shape& shape) {
  for (const int64_t stride : StridesOf(shape)) {
    for (size_t i = 0; i < lattice.axes.size(); ++i) {
      Lattice::Axis& axis = lattice.axes[i];
      const int64_t step = std::abs(axis.step[side]);
      if (step == 0 || step >= stride || stride % step != 0) continue;
      const int64_t inner = stride / step;
      if (axis.count <= inner || axis.count % inner != 0) continue;
      const Lattice::Axis outer = {axis.count / inner,
                                   {axis.step[0] * inner, axis.step[1] * inner}};
      axis.count = inner;
      lattice.axes.insert(lattice.axes.begin() + static_cast<int64_t>(i++), outer);
    }
  }
}

// Returns false if an axis leaves its dimension.
bool PlaceSide(const Lattice& lattice, size_t side, const Shape& shape, StridedBox& box) {
  const Shape strides = StridesOf(shape);
  box.shape[side] = shape;
  Shape low = box.start[side] = Unravel(lattice.base[side], shape);
  Shape high = low;
  for (size_t i = 0; i < lattice.axes.size(); ++i) {
    const int64_t step = lattice.axes[i].step[side];
    int dim = 0;
    while (dim < std::ssize(shape) && (shape[dim] == 1 || step % strides[dim] != 0)) ++dim;
    box.axes[i].dim[side] = step == 0 ? -1 : dim;
    if (step == 0) continue;
    if (dim == std::ssize(shape)) return false;
    box.axes[i].step[side] = step / strides[dim];
    (step < 0 ? low : high)[dim] += (lattice.axes[i].count - 1) * box.axes[i].step[side];
    if (low[dim] < 0 || high[dim] >= shape[dim]) return false;
  }
  return true;
}

// Joins neighbouring axes that continue each other on both sides.
void JoinAxes(std::vector<StridedBox::Axis>& axes) {
  for (size_t i = axes.size(); i-- > 1;) {
    StridedBox::Axis& inner = axes[i];
    const StridedBox::Axis& outer = axes[i - 1];
    if (outer.dim != inner.dim || outer.step[0] != inner.count * inner.step[0] ||
        outer.step[1] != inner.count * inner.step[1])
      continue;
    inner.count *= outer.count;
    axes.erase(axes.begin() + static_cast<int64_t>(i) - 1);
  }
}

StridedBox BoxOf(Lattice lattice, const std::array<Shape, 2>& shapes, size_t sides) {
  for (size_t side = 0; side < sides; ++side) SplitAtDimensions(lattice, side, shapes[side]);
  StridedBox box = {};
  for (const Lattice::Axis& axis : lattice.axes) box.axes.push_back({axis.count, {-1, -1}, {0, 0}});
  for (size_t side = 0; side < sides; ++side) {
    box.flat[side] = !PlaceSide(lattice, side, shapes[side], box);
    if (box.flat[side]) PlaceSide(lattice, side, {ElementCount(shapes[side])}, box);
  }
  JoinAxes(box.axes);
  return box;
}

}  // namespace

std::vector<StridedBox> BoxesOf(const Lattice& where, const Shape& destination, const Shape& source,
                                bool placed) {
  const auto box_of = [&](const Lattice& part) {
    return BoxOf(part, {destination, source}, placed ? 2 : 1);
  };
  const auto is_flat = [](const StridedBox& box) { return box.flat[0] || box.flat[1]; };
  const StridedBox whole = box_of(where);
  if (!is_flat(whole) || where.axes.empty() || where.axes[0].count > kChanceCountMax)
    return {whole};
  std::vector<StridedBox> boxes;
  Lattice part = {where.base, {where.axes.begin() + 1, where.axes.end()}};
  for (int64_t i = 0; i < where.axes[0].count; ++i) {
    boxes.push_back(box_of(part));
    for (size_t side = 0; side < 2; ++side) part.base[side] += where.axes[0].step[side];
  }
  return std::ranges::any_of(boxes, is_flat) ? std::vector{whole} : boxes;
}

}  // namespace shardcheck
