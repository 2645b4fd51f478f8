#include "harness/checkpoint/formats/mesh.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "harness/checkpoint/formats/bounds.h"

namespace shardcheck {
namespace {

constexpr size_t kBoxesMax = 1 << 16;

// The name of an attribute that is set and is not `known`, which may change what the others mean.
std::optional<std::string> UnknownField(Pickled object,
                                        std::initializer_list<std::string_view> known) {
  const Pickled state = object.State();
  const bool has_slots = state.is(Pickled::Type::kTuple) && state.size() == 2;
  for (const Pickled fields : {has_slots ? state[0] : state, has_slots ? state[1] : state}) {
    for (size_t i = 0; fields.is(Pickled::Type::kDict) && i < fields.size(); ++i) {
      const std::string_view name = fields.Key(i).Text();
      if (std::find(known.begin(), known.end(), name) != known.end()) continue;
      if (!fields.Value(i).is_none()) return std::string(name);
    }
  }
  return std::nullopt;
}

// Nothing for one whose meaning is not known.
std::optional<Placement> ReadPlacement(Pickled placement, size_t dimensions) {
  if (!placement.Name().starts_with("torch.distributed.")) return std::nullopt;
  if (placement.Named("Replicate") && !UnknownField(placement, {})) return Replicate{};
  const bool is_strided = placement.Named("_StridedShard");
  if ((!placement.Named("Shard") && !is_strided) ||
      (is_strided ? UnknownField(placement, {"dim", "split_factor"})
                  : UnknownField(placement, {"dim"}))) {
    return std::nullopt;
  }
  Shard shard{placement.At("dim").Int(), is_strided ? placement.At("split_factor").Int() : 1};
  if (shard.dim < 0) shard.dim += static_cast<int64_t>(dimensions);
  if (static_cast<size_t>(shard.dim) >= dimensions || shard.split_factor < 1 ||
      shard.split_factor > static_cast<int64_t>(kBoxesMax)) {
    throw BadInput("a placement's dimension or split factor is out of range");
  }
  return shard;
}

Shape LeftToRight(const OnMesh& layout) {
  Shape axes(layout.mesh.size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// Entries are (tensor dimension, its mesh axes in order). Nothing unless they list each axis that
// shards once, under its own dimension.
std::optional<Shape> ReadShardOrder(Pickled entries, const OnMesh& layout, size_t dimensions) {
  Shape rest = LeftToRight(layout);
  Shape order;
  if (entries.size() > dimensions) return std::nullopt;
  for (size_t i = 0; i < entries.size(); ++i) {
    const Pickled entry = entries[i].Arguments();
    const int64_t dim = entry[0].Int();
    for (const int64_t axis : entry[1].Ints()) {
      if (entry.size() != 2 || std::erase(rest, axis) == 0) return std::nullopt;
      const auto* shard = std::get_if<Shard>(&layout.placements[axis]);
      if (shard == nullptr ||
          shard->dim != (dim < 0 ? dim + static_cast<int64_t>(dimensions) : dim)) {
        return std::nullopt;
      }
      order.push_back(axis);
    }
  }
  for (const int64_t axis : rest) {
    const bool shards = std::holds_alternative<Shard>(layout.placements[axis]);
    if (shards && layout.mesh[axis] > 1) return std::nullopt;
    order.push_back(axis);
  }
  return order;
}

// Whether two orders of the axes cut every dimension alike.
bool CutAlike(const OnMesh& layout, const Shape& one, const Shape& other) {
  const auto by_dimension = [&](const Shape& order) {
    std::map<int64_t, Shape> axes;
    for (const int64_t axis : order) {
      const auto* shard = std::get_if<Shard>(&layout.placements[axis]);
      if (shard != nullptr && layout.mesh[axis] > 1) axes[shard->dim].push_back(axis);
    }
    return axes;
  };
  return by_dimension(one) == by_dimension(other);
}

// Strided shards apply left to right, and any shard_order beside them only repeats what they say.
// Empty if it says something else.
std::vector<Striding> ReadStridings(Pickled spec, const OnMesh& layout,
                                    const std::optional<Shape>& order) {
  // The order came with torch 2.10, and the flag with 2.11.
  if (!spec.Has("shard_order")) return {Striding::kAsOrder, Striding::kAllAtOnce};
  const Pickled as_order = spec.Find("use_strided_shard_as_shard_order");
  if (!as_order.is_none() && as_order.Int() == 0) {
    if (order && !CutAlike(layout, *order, LeftToRight(layout))) return {};
    return {Striding::kEachPart};
  }
  const Shape implied = OrderOfSplitFactors(layout).value_or(LeftToRight(layout));
  if (order && !CutAlike(layout, *order, implied)) return {};
  return {Striding::kAsOrder, Striding::kEachPart};
}

OnMesh ReadMesh(Pickled mesh) {
  OnMesh layout{MeshShape(mesh)};
  RequireShape(DType::kUInt8, layout.mesh);
  if (const int64_t ranks = ElementCount(layout.mesh); ranks < 1 || ranks > kRanksMax) {
    throw BadInput(fmt::format("its mesh {} is empty or too large", Describe(layout.mesh)));
  }
  if (const Pickled coordinate = mesh.At("_coordinate_on_dim"); !coordinate.is_none()) {
    layout.coordinate = coordinate.Ints();
    if (!std::equal(layout.coordinate->begin(), layout.coordinate->end(), layout.mesh.begin(),
                    layout.mesh.end(),
                    [](int64_t i, int64_t size) { return i >= 0 && i < size; })) {
      throw BadInput(fmt::format("its rank is outside its mesh {}", Describe(layout.mesh)));
    }
  }
  return layout;
}

}  // namespace

std::variant<MeshSpec, Unreadable> ReadMeshSpec(Pickled spec, size_t dimensions, MeshRanks& ranks) {
  if (const std::optional<std::string> field =
          UnknownField(spec, {"mesh", "placements", "tensor_meta", "_hash", "shard_order",
                              "use_strided_shard_as_shard_order"})) {
    return Unreadable{fmt::format("a DTensor whose spec has the unknown field '{}'", *field)};
  }
  const Pickled mesh = spec.At("mesh");
  OnMesh layout = ReadMesh(mesh);
  const Pickled placements = spec.At("placements");
  if (placements.size() != layout.mesh.size()) {
    throw BadInput(fmt::format("its placements do not fit its mesh {}", Describe(layout.mesh)));
  }
  bool is_strided = false;
  for (size_t axis = 0; axis < placements.size(); ++axis) {
    const std::optional<Placement> placement = ReadPlacement(placements[axis], dimensions);
    if (!placement) {
      return Unreadable{fmt::format("a DTensor with the placement {}", placements[axis].Name())};
    }
    const auto* shard = std::get_if<Shard>(&layout.placements.emplace_back(*placement));
    is_strided |= shard != nullptr && shard->split_factor > 1;
  }
  if (!ranks.AreInGroupOrder(mesh, layout)) {
    return Unreadable{"a DTensor whose mesh does not list its ranks in ascending order"};
  }
  const Pickled root = mesh.Find("_root_mesh");
  const Shape root_shape = root.is_none() ? Shape{0} : MeshShape(root);
  RequireShape(DType::kUInt8, root_shape);
  MeshSpec read{layout, LeftToRight(layout), {Striding::kEachPart}, ElementCount(root_shape)};
  const Pickled entries = spec.Find("shard_order");
  const std::optional<Shape> order =
      entries.is_none() ? std::nullopt : ReadShardOrder(entries, layout, dimensions);
  if (is_strided) read.stridings = ReadStridings(spec, layout, order);
  if (!is_strided && order) read.order = *order;
  if (read.stridings.empty() || (!entries.is_none() && !order)) {
    return Unreadable{"a DTensor whose shard_order contradicts its placements"};
  }
  return read;
}

std::optional<std::vector<Chunk>> PlaceInRegion(const Region& region, const Chunk& local,
                                                int64_t width) {
  const Shape shape = region.LocalShape();
  // Some releases give an empty shard another empty shape.
  if (local.size() == 0 && ElementCount(shape) == 0) return std::vector<Chunk>();
  if (local.extents.size() != shape.size()) return std::nullopt;
  std::vector<Chunk> boxes = {local};
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] != local.extents[dim].size) return std::nullopt;
    const std::vector<Span>& runs = region.indices[dim].spans();
    if (boxes.size() * runs.size() > kBoxesMax) {
      throw BadInput("its placements cut it into too many pieces");
    }
    std::vector<Chunk> cut;
    for (Chunk box : boxes) {
      for (const Span& run : runs) {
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
