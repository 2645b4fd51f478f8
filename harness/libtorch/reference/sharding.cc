#include "shardcheck/sharding.h"

#include <ATen/ops/full_like.h>

#include <algorithm>
#include <climits>
#include <ostream>
#include <set>

#include "harness/core/compare/explain.h"
#include "harness/core/layout/assemble.h"
#include "harness/libtorch/reference/check_layout.h"
#include "harness/libtorch/reference/convert.h"
#include "harness/libtorch/reference/require.h"

namespace shardcheck {
namespace {

using Reduce = Partial::Reduce;

std::set<Reduce> Reductions(const OnMesh& layout) {
  std::set<Reduce> reductions;
  for (const Placement& placement : layout.placements) {
    if (const auto* partial = std::get_if<Partial>(&placement)) reductions.insert(partial->reduce);
  }
  return reductions;
}

// What the rank at `index` of `ranks` holds, so that all their terms reduce to `value`.
at::Tensor Term(const at::Tensor& value, Reduce reduce, int64_t index, int64_t ranks) {
  if (reduce == Reduce::kSum && (value.is_floating_point() || value.is_complex())) {
    return value / ranks;
  }
  if (index == 0 || (reduce != Reduce::kSum && reduce != Reduce::kProduct)) return value;
  return at::full_like(value, reduce == Reduce::kSum ? 0 : 1);
}

// Assemble takes one kind of reduction. This turns averages that are mixed with sums into sums, and
// returns what the total must then be divided by.
int64_t AveragesToSums(OnMesh& layout) {
  if (Reductions(layout).size() < 2) return 1;
  int64_t divisor = 1;
  for (size_t axis = 0; axis < layout.mesh.size(); ++axis) {
    if (layout.placements[axis] != Placement(Partial{Reduce::kAverage})) continue;
    layout.placements[axis] = Partial{Reduce::kSum};
    divisor *= layout.mesh[axis];
  }
  return divisor;
}

// What all ranks must agree on.
std::string DescribeWhole(const LocalTensor& part) {
  const bool cut = std::holds_alternative<Segments>(part.layout);
  return c10::str(cut ? "segments" : Describe(LayoutOf(part)), " of ",
                  Info(FromTorch(part.local.scalar_type())).name, " and shape ",
                  Describe(part.shape));
}

Tensor PlacePieces(DType dtype, const Shape& shape, const std::vector<Piece>& pieces) {
  std::string bytes = Tensor(dtype, shape).bytes();
  const int64_t width = Info(dtype).size_bytes;
  for (auto piece = pieces.begin(); piece != pieces.end(); ++piece) {
    const auto first = std::find_if(
        pieces.begin(), piece, [&](const Piece& other) { return other.region == piece->region; });
    if (first == piece) {
      int64_t placed = 0;
      for (const Span& span : Spans(piece->region)) {
        piece->values.Elements(placed, span.count).copy(&bytes[span.start * width], bytes.size());
        placed += span.count;
      }
    } else if (first->values != piece->values) {
      Refuse("replicas differ: going by rank ", first->ranks.front(), ", rank ",
             piece->ranks.front(), " ", ExplainDifference({dtype, shape, bytes}, *piece, {}, {}));
    }
  }
  return {dtype, shape, std::move(bytes)};
}

}  // namespace

void CheckLayout(const OnMesh& layout, const Shape& shape) {
  const Shape& mesh = layout.mesh;
  const auto require = [&](bool condition, const auto&... problem) {
    if (!condition) Refuse(Describe(layout), " of shape ", Describe(shape), " ", problem...);
  };
  require(layout.placements.size() == mesh.size(), "needs one placement for each mesh axis");
  const Shape coordinate = layout.coordinate.value_or(Shape(mesh.size()));
  require(coordinate.size() == mesh.size(), "needs one coordinate for each mesh axis");
  for (size_t axis = 0; axis < mesh.size(); ++axis) {
    require(mesh[axis] >= 1, "has a mesh axis without ranks");
    require(coordinate[axis] >= 0 && coordinate[axis] < mesh[axis], "has no coordinate ",
            coordinate[axis], " on axis ", axis);
    if (const auto* shard = std::get_if<Shard>(&layout.placements[axis])) {
      require(shard->dim >= -std::ssize(shape) && shard->dim < std::ssize(shape),
              "has no dimension ", shard->dim);
      require(shard->split_factor >= 1, "has a split factor below 1");
    }
  }
  const std::set<Reduce> reductions = Reductions(layout);
  require(reductions.size() <= 1 || reductions == std::set{Reduce::kSum, Reduce::kAverage},
          "mixes reductions that do not commute");
}

void CheckLayout(const Segments& layout, const Shape& shape) {
  if (OwnedRegion(layout, shape, {})) return;
  Refuse(Describe(layout), " does not fit shape ", Describe(shape));
}

int Sharding::world() const {
  int64_t ranks = 1;
  for (const int64_t size : mesh) {
    if (size < 1 || size > INT_MAX / ranks) Refuse(Describe(mesh), " is not a mesh of ranks");
    ranks *= size;
  }
  return static_cast<int>(ranks);
}

OnMesh Sharding::AtRank(int rank) const {
  Require(rank >= 0, "there is no rank ", rank);
  if (rank >= world()) return {mesh, std::nullopt, placements};
  return {mesh, Unravel(rank, mesh), placements};
}

std::ostream& operator<<(std::ostream& stream, const Sharding& sharding) {
  return stream << Describe(OnMesh{sharding.mesh, std::nullopt, sharding.placements});
}

LocalTensor Distribute(const at::Tensor& whole, const OnMesh& layout) {
  const Tensor values = FromTorch(whole);
  CheckLayout(layout, values.shape());
  at::Tensor local = ToTorch(Extract(values, OwnedRegion(layout, values.shape(), {}).value()));
  for (size_t axis = 0; layout.coordinate && axis < layout.mesh.size(); ++axis) {
    if (const auto* partial = std::get_if<Partial>(&layout.placements[axis])) {
      local = Term(local, partial->reduce, (*layout.coordinate)[axis], layout.mesh[axis]);
    }
  }
  return {local.to(whole.device()), values.shape(), layout};
}

LocalTensor Distribute(const at::Tensor& whole, const Segments& layout) {
  const Tensor values = FromTorch(whole);
  CheckLayout(layout, values.shape());
  const Tensor local = Extract(values, OwnedRegion(layout, values.shape(), {}).value());
  return {ToTorch(local).to(whole.device()), values.shape(), layout};
}

at::Tensor Reassemble(const std::vector<LocalTensor>& parts) {
  Require(!parts.empty(), "there are no parts to reassemble");
  std::vector<Tensor> locals;
  std::vector<Layout> layouts;
  int64_t divisor = 1;
  for (const LocalTensor& part : parts) {
    locals.push_back(FromTorch(part.local));
    layouts.push_back(LayoutOf(part));
    if (auto* on_mesh = std::get_if<OnMesh>(&layouts.back())) {
      CheckLayout(*on_mesh, part.shape);
      divisor = AveragesToSums(*on_mesh);
    }
  }
  const DType dtype = locals.front().dtype();
  const Shape& shape = parts.front().shape;
  if (!ByteCount(dtype, shape)) Refuse(Describe(shape), " is not a shape");
  const std::string first = DescribeWhole(parts.front());
  std::vector<LocalShard> shards;
  for (int rank = 0; rank < std::ssize(parts); ++rank) {
    const std::string own = DescribeWhole(parts[rank]);
    Require(own == first, "rank 0 has ", first, ", but rank ", rank, " has ", own);
    shards.push_back({rank, &layouts[rank], &locals[rank]});
  }
  const auto assembled = Assemble(shape, shards);
  if (const auto* misfit = std::get_if<Misfit>(&assembled)) Refuse(misfit->problem);
  Tensor whole = PlacePieces(dtype, shape, std::get<std::vector<Piece>>(assembled));
  for (int64_t i = 0; divisor > 1 && i < whole.size(); ++i) {
    whole.Set(i, whole.At(i) / static_cast<double>(divisor));
  }
  return ToTorch(whole).to(parts.front().local.device());
}

}  // namespace shardcheck
