#include "harness/core/layout/layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "harness/core/base/errors.h"

namespace shardcheck {
namespace {

Indices Chunk(const Indices& indices, int64_t chunks, int64_t chunk) {
  const int64_t length = indices.size();
  const int64_t width = (length + chunks - 1) / chunks;
  const int64_t start = std::min(length, chunk * width);
  return indices.Part(start, std::min(width, length - start));
}

std::optional<Region> BoxRegion(const Shape& shape, const Shape& offsets, const Shape& sizes) {
  if (offsets.size() != shape.size() || sizes.size() != shape.size()) return std::nullopt;
  Region region{shape, {}};
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (offsets[dim] < 0 || offsets[dim] + sizes[dim] > shape[dim]) return std::nullopt;
    region.indices.emplace_back(Span{offsets[dim], sizes[dim]});
  }
  return region;
}

Indices KeepShard(const Indices& indices, int64_t parts, int64_t ranks, int64_t rank,
                  Striding striding) {
  Indices kept;
  // Parts beyond the length are empty.
  for (int64_t part = 0; part < std::min(parts, indices.size()); ++part) {
    const Indices piece = striding == Striding::kAllAtOnce
                              ? Chunk(indices, parts * ranks, part * ranks + rank)
                              : Chunk(Chunk(indices, parts, part), ranks, rank);
    for (const Span& span : piece.spans()) kept.Append(span);
  }
  return kept;
}

std::optional<Region> SegmentsRegion(const Segments& layout, const Shape& shape) {
  if (layout.dim < 0 || layout.dim >= std::ssize(shape)) return std::nullopt;
  Region region = BoxRegion(shape, Shape(shape.size()), shape).value();
  Indices& kept = region.indices[layout.dim] = {};
  for (const auto& [start, count] : layout.segments) {
    if (start < 0 || count < 0 || count > shape[layout.dim] - start) return std::nullopt;
    kept.Append({start, count});
  }
  return region;
}

Tensor StreamRegion(const Tensor& tensor, const Region& region) {
  Indices positions;
  for (const Span& span : Spans(region)) positions.Append(span);
  const auto read = [tensor, positions = std::move(positions)](int64_t start, int64_t count) {
    const Indices part = positions.Part(start, count);
    std::string bytes;
    for (const Span& span : part.spans()) bytes += tensor.Block(span.start, span.count);
    return bytes;
  };
  return Tensor::Streamed(tensor.dtype(), region.LocalShape(), read);
}

std::string DescribePlacement(const Placement& placement) {
  if (const auto* shard = std::get_if<Shard>(&placement)) {
    if (shard->split_factor == 1) return fmt::format("Shard({})", shard->dim);
    return fmt::format("StridedShard({}, {})", shard->dim, shard->split_factor);
  }
  if (const auto* partial = std::get_if<Partial>(&placement)) {
    constexpr std::array kNames = {"sum", "avg", "max", "min", "product"};
    return fmt::format("Partial({})", kNames.at(static_cast<size_t>(partial->reduce)));
  }
  return "Replicate";
}

}  // namespace

std::string Describe(const Layout& layout) {
  if (const auto* on_mesh = std::get_if<OnMesh>(&layout)) {
    std::vector<std::string> placements(on_mesh->placements.size());
    std::transform(on_mesh->placements.begin(), on_mesh->placements.end(), placements.begin(),
                   DescribePlacement);
    return fmt::format("a DTensor [{}] on mesh {}", fmt::join(placements, ", "),
                       Describe(on_mesh->mesh));
  }
  if (const auto* cut = std::get_if<Segments>(&layout)) {
    std::vector<std::string> ranges;
    for (const auto& [start, count] : cut->segments) {
      ranges.push_back(fmt::format("{}:{}", start, start + count));
    }
    return fmt::format("the cut [{}] along dimension {}", fmt::join(ranges, ", "), cut->dim);
  }
  if (const auto* unknown = std::get_if<UnknownLayout>(&layout)) return unknown->what;
  if (std::holds_alternative<Scattered>(layout)) return "a traced part";
  if (std::holds_alternative<FlatRun>(layout)) return "part of a flat parameter";
  return std::holds_alternative<Box>(layout) ? "a ShardedTensor" : "a plain tensor";
}

Shape Region::LocalShape() const {
  Shape shape;
  for (const Indices& along : indices) shape.push_back(along.size());
  return shape;
}

int64_t Region::Position(int64_t index) const {
  const Shape local = Unravel(index, LocalShape());
  int64_t position = 0;
  for (size_t dim = 0; dim < whole.size(); ++dim) {
    position = position * whole[dim] + indices[dim][local[dim]];
  }
  return position;
}

std::optional<Shape> OrderOfSplitFactors(const OnMesh& layout) {
  std::map<int64_t, Shape> by_dim;
  Shape order;
  // A split factor is the number of ranks on the later axes that cut the dimension first.
  for (int64_t axis = std::ssize(layout.placements); axis-- > 0;) {
    const auto* shard = std::get_if<Shard>(&layout.placements[axis]);
    if (shard == nullptr) {
      order.push_back(axis);
      continue;
    }
    Shape& axes = by_dim[shard->dim];
    auto place = axes.begin();
    int64_t ranks = 1;
    while (ranks < shard->split_factor && place != axes.end()) ranks *= layout.mesh[*place++];
    if (ranks != shard->split_factor) return std::nullopt;
    axes.insert(place, axis);
  }
  for (const auto& [dim, axes] : by_dim) order.insert(order.end(), axes.begin(), axes.end());
  return order;
}

OnMesh Reordered(const OnMesh& layout, const Shape& order) {
  OnMesh reordered = layout;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    reordered.mesh[axis] = layout.mesh[order[axis]];
    reordered.placements[axis] = layout.placements[order[axis]];
    if (layout.coordinate) (*reordered.coordinate)[axis] = (*layout.coordinate)[order[axis]];
  }
  return reordered;
}

std::optional<Region> MeshRegion(const OnMesh& layout, const Shape& shape, Striding striding) {
  if (!layout.coordinate) return BoxRegion({ElementCount(shape)}, {0}, {0});
  const Shape& coordinate = *layout.coordinate;
  if (layout.placements.size() != layout.mesh.size() || coordinate.size() != layout.mesh.size()) {
    return std::nullopt;
  }
  std::optional<Shape> order = Shape(layout.mesh.size());
  std::iota(order->begin(), order->end(), 0);
  if (striding == Striding::kAsOrder) order = OrderOfSplitFactors(layout);
  if (!order) return std::nullopt;
  Region region = BoxRegion(shape, Shape(shape.size()), shape).value();
  for (const int64_t axis : *order) {
    const auto* shard = std::get_if<Shard>(&layout.placements[axis]);
    if (shard == nullptr) continue;
    const int64_t dim = shard->dim < 0 ? shard->dim + std::ssize(shape) : shard->dim;
    if (dim < 0 || dim >= std::ssize(shape) || shard->split_factor < 1) return std::nullopt;
    const int64_t parts = striding == Striding::kAsOrder ? 1 : shard->split_factor;
    region.indices[dim] =
        KeepShard(region.indices[dim], parts, layout.mesh[axis], coordinate[axis], striding);
  }
  return region;
}

std::optional<Region> OwnedRegion(const Layout& layout, const Shape& shape,
                                  const Shape& local_shape) {
  if (const auto* on_mesh = std::get_if<OnMesh>(&layout)) {
    std::optional<Region> region = MeshRegion(*on_mesh, shape, Striding::kEachPart);
    if (!region || region->LocalShape() == local_shape) return region;
    std::optional<Region> nested = MeshRegion(*on_mesh, shape, Striding::kAsOrder);
    return nested && nested->LocalShape() == local_shape ? nested : region;
  }
  if (const auto* cut = std::get_if<Segments>(&layout)) return SegmentsRegion(*cut, shape);
  if (const auto* scattered = std::get_if<Scattered>(&layout))
    return Region{{ElementCount(shape)}, {scattered->positions}};
  if (const auto* box = std::get_if<Box>(&layout)) {
    return BoxRegion(shape, box->offsets, local_shape);
  }
  if (const auto* run = std::get_if<FlatRun>(&layout)) {
    return BoxRegion({ElementCount(shape)}, {run->start}, local_shape);
  }
  if (std::holds_alternative<Whole>(layout)) return BoxRegion(shape, Shape(shape.size()), shape);
  return std::nullopt;
}

std::vector<Span> Spans(const Region& region) {
  if (ElementCount(region.LocalShape()) == 0) return {};
  // Each pass adds a dimension. A span of the dimensions so far stays one span if the new
  // dimension is taken whole, and otherwise breaks into its rows.
  std::vector<Span> spans = {{0, 1}};
  for (size_t dim = 0; dim < region.whole.size(); ++dim) {
    const int64_t length = region.whole[dim];
    const std::vector<Span>& along = region.indices[dim].spans();
    std::vector<Span> next;
    for (const Span& span : spans) {
      if (along.front().count == length) {
        next.push_back({span.start * length, span.count * length});
        continue;
      }
      for (int64_t row = span.start; row < span.start + span.count; ++row) {
        for (const Span& part : along) next.push_back({row * length + part.start, part.count});
      }
    }
    spans = std::move(next);
  }
  return spans;
}

Tensor Extract(const Tensor& tensor, const Region& region) {
  SHARDCHECK_ASSERT(tensor.size() == ElementCount(region.whole));
  if (tensor.streamed()) return StreamRegion(tensor, region);
  std::string bytes;
  for (const Span& span : Spans(region)) bytes += tensor.Elements(span.start, span.count);
  return {tensor.dtype(), region.LocalShape(), std::move(bytes)};
}

}  // namespace shardcheck
