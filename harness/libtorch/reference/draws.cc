#include "shardcheck/draws.h"

#include <algorithm>
#include <ostream>
#include <random>

#include "harness/core/tensor/tensor.h"
#include "harness/libtorch/reference/check_layout.h"
#include "harness/libtorch/reference/require.h"

namespace shardcheck {
namespace {

// The standard fixes the engine's numbers, but not those of its distributions.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t Between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(engine_() % (static_cast<uint64_t>(most - least) + 1));
  }
  bool OneIn(int64_t count) { return Between(1, count) == 1; }

 private:
  std::mt19937_64 engine_;
};

Shape DrawMesh(Dice& dice, const DrawLimits& limits) {
  int64_t ranks = dice.Between(limits.world_min, limits.world_max);
  Shape mesh(dice.Between(limits.axes_min, limits.axes_max), 1);
  // Each prime factor of the world goes to some axis.
  for (int64_t prime = 2; ranks > 1; ++prime) {
    for (; ranks % prime == 0; ranks /= prime) mesh[dice.Between(0, std::ssize(mesh) - 1)] *= prime;
  }
  return mesh;
}

Placement DrawPlacement(Dice& dice, int64_t dims, Partial partial, const DrawLimits& limits) {
  if (dims > 0 && !dice.OneIn(4)) {
    const int64_t dim = dice.Between(0, dims - 1);
    return Shard{dim, limits.strided && dice.OneIn(4) ? dice.Between(2, 4) : 1};
  }
  if (limits.partial && dice.OneIn(2)) return partial;
  return Replicate{};
}

// Values from `least` to just below `value`: all if they are few, or else a halving sequence.
std::vector<int64_t> SmallerSizes(int64_t value, int64_t least) {
  constexpr int64_t kTriedInTurn = 16;
  std::vector<int64_t> sizes;
  for (int64_t gap = value - least; gap > 0; gap = gap > kTriedInTurn ? gap / 2 : gap - 1) {
    sizes.push_back(value - gap);
  }
  return sizes;
}

using Draws = std::vector<ShardedShape>;

void AddFewerAxes(const ShardedShape& drawn, Draws& simpler) {
  const Shape& mesh = drawn.sharding.mesh;
  for (int64_t axis = 0; axis < std::ssize(mesh); ++axis) {
    ShardedShape without = drawn;
    without.sharding.mesh.erase(without.sharding.mesh.begin() + axis);
    without.sharding.placements.erase(without.sharding.placements.begin() + axis);
    simpler.push_back(without);
    // Where the world's size is fixed, another axis must take over the ranks.
    for (size_t heir = 0; heir + 1 < mesh.size(); ++heir) {
      simpler.emplace_back(without).sharding.mesh[heir] *= mesh[axis];
    }
  }
}

void AddFewerDims(const ShardedShape& drawn, Draws& simpler) {
  for (int64_t dim = 0; dim < std::ssize(drawn.shape); ++dim) {
    ShardedShape& without = simpler.emplace_back(drawn);
    without.shape.erase(without.shape.begin() + dim);
    for (Placement& placement : without.sharding.placements) {
      auto* shard = std::get_if<Shard>(&placement);
      if (shard == nullptr || shard->dim < dim) continue;
      if (shard->dim-- == dim) placement = Replicate{};
    }
  }
}

void AddPlainerPlacements(const ShardedShape& drawn, Draws& simpler) {
  const std::vector<Placement>& placements = drawn.sharding.placements;
  for (size_t axis = 0; axis < placements.size(); ++axis) {
    const auto add = [&](const Placement& placement) {
      simpler.emplace_back(drawn).sharding.placements[axis] = placement;
    };
    if (!std::holds_alternative<Replicate>(placements[axis])) add(Replicate{});
    if (const auto* shard = std::get_if<Shard>(&placements[axis])) {
      for (const int64_t factor : SmallerSizes(shard->split_factor, 1)) {
        add(Shard{shard->dim, factor});
      }
      for (const int64_t dim : SmallerSizes(shard->dim, 0)) add(Shard{dim, shard->split_factor});
    }
  }
  ShardedShape sums = drawn;
  for (Placement& placement : sums.sharding.placements) {
    if (std::holds_alternative<Partial>(placement)) placement = Partial{};
  }
  if (sums != drawn) simpler.push_back(sums);
}

void AddSmallerSizes(const ShardedShape& drawn, const DrawLimits& limits, Draws& simpler) {
  for (size_t axis = 0; axis < drawn.sharding.mesh.size(); ++axis) {
    for (const int64_t size : SmallerSizes(drawn.sharding.mesh[axis], 1)) {
      simpler.emplace_back(drawn).sharding.mesh[axis] = size;
    }
  }
  // An empty tensor is a special case and not a simple one, so lengths move towards 1.
  const int64_t simplest = std::clamp<int64_t>(1, limits.length_min, limits.length_max);
  for (size_t dim = 0; dim < drawn.shape.size(); ++dim) {
    if (drawn.shape[dim] < simplest) simpler.emplace_back(drawn).shape[dim] = simplest;
    for (const int64_t length : SmallerSizes(drawn.shape[dim], simplest)) {
      simpler.emplace_back(drawn).shape[dim] = length;
    }
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const ShardedShape& drawn) {
  return stream << "shape " << Describe(drawn.shape) << " as " << drawn.sharding;
}

void CheckDrawLimits(const DrawLimits& limits) {
  const auto check = [](const char* name, int64_t least, int64_t most, int64_t floor) {
    Require(floor <= least && least <= most, name, "_min must be from ", floor, " to ", name,
            "_max, but they are ", least, " and ", most);
  };
  check("dims", limits.dims_min, limits.dims_max, 0);
  check("length", limits.length_min, limits.length_max, 0);
  check("world", limits.world_min, limits.world_max, 1);
  check("axes", limits.axes_min, limits.axes_max, 1);
}

ShardedShape DrawShardedShape(uint64_t seed, const DrawLimits& limits) {
  constexpr int64_t kEmptyOdds = 24;
  CheckDrawLimits(limits);
  Dice dice(seed);
  ShardedShape drawn = {Shape(dice.Between(limits.dims_min, limits.dims_max))};
  const int64_t shortest = std::clamp<int64_t>(1, limits.length_min, limits.length_max);
  for (int64_t& length : drawn.shape) {
    length = dice.OneIn(kEmptyOdds) ? limits.length_min : dice.Between(shortest, limits.length_max);
  }
  drawn.sharding.mesh = DrawMesh(dice, limits);
  const Partial partial = {static_cast<Partial::Reduce>(
      dice.Between(0, static_cast<int64_t>(Partial::Reduce::kProduct)))};
  for (const int64_t ranks : drawn.sharding.mesh) {
    const Placement placement = DrawPlacement(dice, std::ssize(drawn.shape), partial, limits);
    drawn.sharding.placements.push_back(placement);
    // However long dimensions may be, some are short enough to leave a rank with nothing.
    const auto* shard = std::get_if<Shard>(&placement);
    if (shard != nullptr && ranks > shortest && dice.OneIn(4)) {
      drawn.shape[shard->dim] = dice.Between(shortest, std::min(ranks - 1, limits.length_max));
    }
  }
  return drawn;
}

std::vector<ShardedShape> SimplerShardedShapes(const ShardedShape& drawn,
                                               const DrawLimits& limits) {
  CheckDrawLimits(limits);
  CheckLayout(drawn.sharding.AtRank(0), drawn.shape);
  Draws simpler;
  if (std::ssize(drawn.sharding.mesh) > limits.axes_min) AddFewerAxes(drawn, simpler);
  if (std::ssize(drawn.shape) > limits.dims_min) AddFewerDims(drawn, simpler);
  AddPlainerPlacements(drawn, simpler);
  AddSmallerSizes(drawn, limits, simpler);
  std::erase_if(simpler, [&](const ShardedShape& candidate) {
    return candidate.sharding.world() < limits.world_min;
  });
  return simpler;
}

}  // namespace shardcheck
