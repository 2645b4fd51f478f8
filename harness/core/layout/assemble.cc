#include "harness/core/layout/assemble.h"

#include <algorithm>
#include <map>

#include "harness/core/base/errors.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

// The terms of one Partial value.
struct Terms {
  Partial::Reduce reduce = Partial::Reduce::kSum;
  int64_t count_expected = 1;
  std::vector<Piece> pieces;
};

Number Combine(Partial::Reduce reduce, Number a, Number b) {
  if (reduce == Partial::Reduce::kMax) return std::max(a.real(), b.real());
  if (reduce == Partial::Reduce::kMin) return std::min(a.real(), b.real());
  return reduce == Partial::Reduce::kProduct ? a * b : a + b;
}

Piece Reduced(const Terms& terms) {
  Piece result = terms.pieces.front();
  for (size_t term = 1; term < terms.pieces.size(); ++term) {
    result.ranks.push_back(terms.pieces[term].ranks.front());
  }
  for (int64_t i = 0; i < result.values.size(); ++i) {
    Number value = result.values.At(i);
    for (size_t term = 1; term < terms.pieces.size(); ++term) {
      value = Combine(terms.reduce, value, terms.pieces[term].values.At(i));
    }
    if (terms.reduce == Partial::Reduce::kAverage)
      value /= static_cast<double>(terms.pieces.size());
    result.values.Set(i, value);
  }
  return result;
}

// Sorts Partial terms by the value that they add up to.
class PartialGroups {
 public:
  // Returns false, and leaves `piece`, if the layout has no Partial axis.
  bool Take(const Layout& layout, Piece& piece) {
    const auto* on_mesh = std::get_if<OnMesh>(&layout);
    if (on_mesh == nullptr || !on_mesh->coordinate) return false;
    Terms terms;
    Shape group = *on_mesh->coordinate;
    for (size_t axis = 0; axis < group.size(); ++axis) {
      if (const auto* partial = std::get_if<Partial>(&on_mesh->placements[axis])) {
        terms.reduce = partial->reduce;
        terms.count_expected *= on_mesh->mesh[axis];
        group[axis] = 0;
      }
    }
    if (terms.count_expected == 1) return false;
    // A sub-mesh repeats across the world. The n-th rank at a coordinate is in its n-th copy.
    group.push_back(seen_at_[*on_mesh->coordinate]++);
    groups_.try_emplace(group, terms).first->second.pieces.push_back(std::move(piece));
    return true;
  }

  const std::map<Shape, Terms>& groups() const { return groups_; }

 private:
  std::map<Shape, int64_t> seen_at_;
  std::map<Shape, Terms> groups_;
};

// Each segment is a piece of its own, so that it can have replicas of its own.
void AddSegments(const Segments& cut, const Piece& all, std::vector<Piece>& pieces) {
  const auto region = [&](const Segment& segment, const Shape& shape) {
    return OwnedRegion(Segments{cut.dim, {segment}}, shape, {}).value();
  };
  int64_t held = 0;
  for (const Segment& segment : cut.segments) {
    if (segment.count == 0) continue;
    pieces.push_back({all.ranks, region(segment, all.region.whole),
                      Extract(all.values, region({held, segment.count}, all.values.shape()))});
    held += segment.count;
  }
}

std::optional<Misfit> FindHoleOrOverlap(const Shape& shape, const std::vector<Piece>& pieces,
                                        const std::vector<int>& all_ranks) {
  std::vector<std::pair<Span, const Piece*>> spans;
  for (auto piece = pieces.begin(); piece != pieces.end(); ++piece) {
    const auto is_replica = [&](const Piece& other) { return other.region == piece->region; };
    if (std::any_of(pieces.begin(), piece, is_replica)) continue;
    for (const Span& span : Spans(piece->region)) spans.emplace_back(span, &*piece);
  }
  std::stable_sort(spans.begin(), spans.end(),
                   [](const auto& a, const auto& b) { return a.first.start < b.first.start; });
  int64_t covered = 0;
  const Piece* previous = nullptr;
  for (const auto& [span, piece] : spans) {
    if (span.start > covered) break;
    if (span.start < covered) {
      const std::vector<int> ranks = {previous->ranks.front(), piece->ranks.front()};
      return Misfit{ranks, fmt::format("the shards of ranks {} and {} overlap at {}", ranks[0],
                                       ranks[1], Describe(Unravel(span.start, shape)))};
    }
    covered += span.count;
    previous = piece;
  }
  if (covered == ElementCount(shape)) return std::nullopt;
  return Misfit{all_ranks,
                fmt::format("no rank holds element {}", Describe(Unravel(covered, shape)))};
}

}  // namespace

std::variant<std::vector<Piece>, Misfit> Assemble(const Shape& shape,
                                                  const std::vector<LocalShard>& shards) {
  std::vector<Piece> pieces;
  std::vector<int> all_ranks;
  PartialGroups partials;
  Misfit misfit;
  for (const LocalShard& shard : shards) {
    all_ranks.push_back(shard.rank);
    const std::optional<Region> region = OwnedRegion(*shard.layout, shape, shard.local->shape());
    // torch gives empty shards various shapes.
    if (region && ElementCount(region->LocalShape()) == 0 && shard.local->size() == 0) continue;
    if (region && region->LocalShape() == shard.local->shape()) {
      Piece piece{{shard.rank}, *region, *shard.local};
      if (const auto* cut = std::get_if<Segments>(shard.layout)) {
        AddSegments(*cut, piece, pieces);
      } else if (!partials.Take(*shard.layout, piece)) {
        pieces.push_back(std::move(piece));
      }
      continue;
    }
    misfit.ranks.push_back(shard.rank);
    if (misfit.problem.empty()) {
      misfit.problem =
          fmt::format("rank {} has a local tensor of shape {}, but {} of shape {} {}", shard.rank,
                      Describe(shard.local->shape()), Describe(*shard.layout), Describe(shape),
                      region ? "gives it " + Describe(region->LocalShape()) : "has no such part");
    }
  }
  if (!misfit.ranks.empty()) return misfit;
  for (const auto& [group, terms] : partials.groups()) {
    const Region& region = terms.pieces.front().region;
    const auto matches = [&](const Piece& piece) { return piece.region == region; };
    if (std::count_if(terms.pieces.begin(), terms.pieces.end(), matches) != terms.count_expected ||
        std::ssize(terms.pieces) != terms.count_expected) {
      return Misfit{all_ranks, fmt::format("the ranks do not hold the {} of a Partial value",
                                           Counted(terms.count_expected, "term"))};
    }
    pieces.push_back(Reduced(terms));
  }
  // A trace has shown already that such shards leave no hole.
  const auto is_traced = [](const LocalShard& shard) {
    return std::holds_alternative<Scattered>(*shard.layout);
  };
  if (std::ranges::any_of(shards, is_traced)) return pieces;
  if (auto gap = FindHoleOrOverlap(shape, pieces, all_ranks)) return *gap;
  return pieces;
}

}  // namespace shardcheck
