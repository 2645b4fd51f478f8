#include "harness/formats/mesh.h"

#include <algorithm>
#include <numeric>

#include "harness/formats/bounds.h"

namespace shardcheck {
namespace {

constexpr size_t kBoxesMax = 1 << 16;

using Runs = std::vector<Span>;

int64_t LengthOf(const Runs& runs) {
  int64_t length = 0;
  for (const Span& run : runs) length += run.count;
  return length;
}

int64_t CeilingOf(int64_t length, int64_t parts) { return (length + parts - 1) / parts; }

// What `coordinate` of `ranks` keeps of the indices in `runs`.
Runs KeepShard(const Runs& runs, int64_t split_factor, int64_t ranks, int64_t coordinate) {
  const int64_t length = LengthOf(runs);
  const int64_t part_size = CeilingOf(length, split_factor);
  Runs kept;
  auto run = runs.begin();
  int64_t run_start = 0;
  for (int64_t part = 0; part < length; part += part_size) {
    const int64_t part_end = std::min(length, part + part_size);
    const int64_t piece = CeilingOf(part_end - part, ranks);
    const int64_t end = std::min(part_end, part + (coordinate + 1) * piece);
    for (int64_t at = part + coordinate * piece; at < end; at += kept.back().count) {
      while (run_start + run->count <= at) run_start += run++->count;
      kept.push_back({run->start + at - run_start, std::min(end, run_start + run->count) - at});
    }
    if (kept.size() > kBoxesMax) throw BadInput("its placements cut it into too many pieces");
  }
  return kept;
}

Shape MeshShape(Pickled mesh) {
  const Pickled layout = mesh.Find("_layout");
  if (layout.is_none()) {
    const std::optional<TensorCall> ranks = AsTensorCall(mesh.At("mesh"));
    if (!ranks) throw BadInput("its mesh is no tensor");
    return ranks->arguments[2].Ints();
  }
  // An axis that was flattened from several has a size for each.
  const Pickled axes = layout.Find("axes").is_none() ? layout.At("shape") : layout.At("axes");
  if (axes.is(Pickled::Type::kInt)) return {axes.Int()};
  Shape shape;
  for (size_t i = 0; i < std::min(axes.size(), kDimensionsMax + 1); ++i) {
    const Pickled axis = axes[i].is(Pickled::Type::kObject) ? axes[i].At("shape") : axes[i];
    const Shape sizes = axis.is_sequence() ? axis.Ints() : Shape{axis.Int()};
    RequireShape(DType::kUInt8, sizes);
    shape.push_back(ElementCount(sizes));
  }
  return shape;
}

// Entries are (tensor dimension, its mesh axes in order). Other axes do not shard.
Shape ShardOrder(Pickled entries, size_t axes) {
  Shape all(axes);
  std::iota(all.begin(), all.end(), 0);
  Shape order;
  for (size_t i = 0; !entries.is_none() && i < std::min(entries.size(), kDimensionsMax); ++i) {
    for (const int64_t axis : entries[i].Arguments()[1].Ints()) {
      if (std::erase(all, axis) == 0) throw BadInput("its shard_order is not an order of axes");
      order.push_back(axis);
    }
  }
  order.insert(order.end(), all.begin(), all.end());
  return order;
}

}  // namespace

std::variant<MeshSpec, Unreadable> ReadMeshSpec(Pickled spec, size_t dimensions) {
  const Pickled mesh = spec.At("mesh");
  OnMesh layout{MeshShape(mesh)};
  RequireShape(DType::kUInt8, layout.mesh);
  const Pickled placements = spec.At("placements");
  const int64_t ranks = ElementCount(layout.mesh);
  if (ranks < 1 || ranks > kRanksMax || placements.size() != layout.mesh.size()) {
    throw BadInput(fmt::format("its placements do not fit its mesh {}", Describe(layout.mesh)));
  }
  if (const Pickled coordinate = mesh.At("_coordinate_on_dim"); !coordinate.is_none()) {
    layout.coordinate = coordinate.Ints();
    if (!std::equal(layout.coordinate->begin(), layout.coordinate->end(), layout.mesh.begin(),
                    layout.mesh.end(),
                    [](int64_t i, int64_t size) { return i >= 0 && i < size; })) {
      throw BadInput(fmt::format("its rank is outside its mesh {}", Describe(layout.mesh)));
    }
  }
  for (size_t axis = 0; axis < placements.size(); ++axis) {
    const Pickled placement = placements[axis];
    if (placement.Named("Replicate")) {
      layout.placements.emplace_back(Replicate{});
      continue;
    }
    if (!placement.Named("Shard") && !placement.Named("_StridedShard")) {
      return Unreadable{fmt::format("a DTensor with the placement {}", placement.Name())};
    }
    Shard shard{placement.At("dim").Int()};
    if (placement.Named("_StridedShard")) shard.split_factor = placement.At("split_factor").Int();
    if (shard.dim < 0) shard.dim += static_cast<int64_t>(dimensions);
    if (static_cast<size_t>(shard.dim) >= dimensions || shard.split_factor < 1 ||
        shard.split_factor > static_cast<int64_t>(kBoxesMax)) {
      throw BadInput("a placement's dimension or split factor is out of range");
    }
    layout.placements.emplace_back(shard);
  }
  const Pickled root = mesh.Find("_root_mesh");
  const Shape root_shape = root.is_none() ? Shape{0} : MeshShape(root);
  RequireShape(DType::kUInt8, root_shape);
  return MeshSpec{layout, ShardOrder(spec.Find("shard_order"), placements.size()),
                  ElementCount(root_shape)};
}

MeshSpec Nested(MeshSpec spec) {
  std::stable_partition(spec.order.begin(), spec.order.end(), [&](int64_t axis) {
    const auto* shard = std::get_if<Shard>(&spec.layout.placements[axis]);
    return shard == nullptr || shard->split_factor == 1;
  });
  for (Placement& placement : spec.layout.placements) {
    if (auto* shard = std::get_if<Shard>(&placement)) shard->split_factor = 1;
  }
  return spec;
}

std::optional<std::vector<Chunk>> PlaceOnMesh(const MeshSpec& spec, const Shape& shape,
                                              const Chunk& local, int64_t width) {
  if (!spec.layout.coordinate) return std::vector<Chunk>();
  if (local.extents.size() != shape.size()) {
    // Some releases give an empty shard the shape [0].
    return local.size() == 0 ? std::optional(std::vector<Chunk>()) : std::nullopt;
  }
  std::vector<Runs> held;
  for (const int64_t size : shape) held.push_back({{0, size}});
  for (const int64_t axis : spec.order) {
    if (const auto* shard = std::get_if<Shard>(&spec.layout.placements[axis])) {
      held[shard->dim] = KeepShard(held[shard->dim], shard->split_factor, spec.layout.mesh[axis],
                                   (*spec.layout.coordinate)[axis]);
    }
  }
  const auto is_empty = [](const Runs& runs) { return LengthOf(runs) == 0; };
  if (local.size() == 0 && std::any_of(held.begin(), held.end(), is_empty)) {
    return std::vector<Chunk>();
  }
  std::vector<Chunk> boxes = {local};
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (LengthOf(held[dim]) != local.extents[dim].size) return std::nullopt;
    if (boxes.size() * held[dim].size() > kBoxesMax) {
      throw BadInput("its placements cut it into too many pieces");
    }
    std::vector<Chunk> cut;
    for (Chunk box : boxes) {
      for (const Span& run : held[dim]) {
        box.extents[dim].start = run.start;
        box.extents[dim].size = run.count;
        cut.push_back(box);
        box.offset_bytes += run.count * box.extents[dim].stride * width;
      }
    }
    boxes = std::move(cut);
  }
  return boxes;
}

}  // namespace shardcheck
