#include "harness/checkpoint/formats/mesh_ranks.h"

#include <algorithm>

#include "harness/checkpoint/formats/bounds.h"

namespace shardcheck {
namespace {

Shape IntOrInts(Pickled value) { return value.is_sequence() ? value.Ints() : Shape{value.Int()}; }

// From torch 2.10: the "shape" or the "stride" of each axis. One that was flattened from several
// has one for each.
std::vector<Shape> LayoutField(Pickled layout, const char* field) {
  const bool has_axes = !layout.Find("axes").is_none();
  const Pickled axes = layout.At(has_axes ? "axes" : field);
  if (axes.is(Pickled::Type::kInt)) return {{axes.Int()}};
  std::vector<Shape> values;
  for (size_t i = 0; i < std::min(axes.size(), kDimensionsMax + 1); ++i) {
    values.push_back(IntOrInts(has_axes ? axes[i].At(field) : axes[i]));
  }
  return values;
}

// For each axis, how far each of its places is from the first in the mesh's list of ranks.
std::vector<Shape> AxisOffsets(Pickled mesh, const Shape& shape) {
  std::vector<Shape> sizes;
  std::vector<Shape> strides;
  if (const Pickled layout = mesh.Find("_layout"); !layout.is_none()) {
    sizes = LayoutField(layout, "shape");
    strides = LayoutField(layout, "stride");
  } else {
    for (const Extent& extent : RowMajor(shape)) {
      sizes.push_back({extent.size});
      strides.push_back({extent.stride});
    }
  }
  std::vector<Shape> offsets(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (strides.size() != sizes.size() || strides[axis].size() != sizes[axis].size()) {
      throw BadInput("its mesh has more or fewer strides than sizes");
    }
    for (int64_t place = 0; place < shape[axis]; ++place) {
      const Shape at = Unravel(place, sizes[axis]);
      int64_t& offset = offsets[axis].emplace_back(0);
      for (size_t i = 0; i < at.size(); ++i) {
        offset += at[i] * std::clamp<int64_t>(strides[axis][i], 0, kRanksMax);
      }
    }
  }
  return offsets;
}

// Looks along the lines through this rank. A submesh does not record where in the list it starts,
// so the first of its kind stands for it.
std::vector<bool> SortedAxes(const TorchFile& file, Pickled mesh, const OnMesh& layout) {
  const Pickled listed = mesh.Has("_rank_map") ? mesh.At("_rank_map") : mesh.At("mesh");
  const TensorSource ranks = RequireTensor(file, listed).Source();
  if (ranks.size() > kRanksMax) throw BadInput("its mesh is too large");
  const Tensor values = ranks.ReadAll();
  const std::vector<Shape> offsets = AxisOffsets(mesh, layout.mesh);
  const Shape& coordinate = layout.coordinate.value();
  int64_t own = 0;
  for (size_t axis = 0; axis < offsets.size(); ++axis) own += offsets[axis][coordinate[axis]];
  std::vector<bool> sorted;
  for (size_t axis = 0; axis < offsets.size(); ++axis) {
    std::vector<double> line;
    for (const int64_t offset : offsets[axis]) {
      const int64_t index = own - offsets[axis][coordinate[axis]] + offset;
      if (index >= values.size()) throw BadInput("its mesh reaches past its list of ranks");
      line.push_back(values.At(index).real());
    }
    sorted.push_back(std::is_sorted(line.begin(), line.end()));
  }
  return sorted;
}

}  // namespace

Shape MeshShape(Pickled mesh) {
  const Pickled layout = mesh.Find("_layout");
  if (layout.is_none()) {
    const std::optional<TensorCall> ranks = AsTensorCall(mesh.At("mesh"));
    if (!ranks) throw BadInput("its mesh is no tensor");
    return ranks->arguments[2].Ints();
  }
  Shape shape;
  for (const Shape& sizes : LayoutField(layout, "shape")) {
    RequireShape(DType::kUInt8, sizes);
    shape.push_back(ElementCount(sizes));
  }
  return shape;
}

bool MeshRanks::AreInGroupOrder(Pickled mesh, const OnMesh& layout) {
  // From torch 2.15, a mesh can have its groups keep its order.
  const Pickled preserves = mesh.Find("_preserve_rank_order");
  if (!layout.coordinate || (!preserves.is_none() && preserves.Int() != 0)) return true;
  if (!sorted_.contains(mesh.id())) sorted_.emplace(mesh.id(), SortedAxes(file_, mesh, layout));
  for (size_t axis = 0; axis < layout.placements.size(); ++axis) {
    if (std::holds_alternative<Shard>(layout.placements[axis]) && !sorted_[mesh.id()][axis])
      return false;
  }
  return true;
}

}  // namespace shardcheck
