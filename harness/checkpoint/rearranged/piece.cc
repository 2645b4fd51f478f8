#include "harness/checkpoint/rearranged/piece.h"

#include <algorithm>
#include <map>

#include "harness/core/base/text.h"
#include "harness/trace/map.h"

namespace shardcheck::rearranged {
namespace {

template <typename Visit>
void ForEachNumber(const Runs& runs, int side, const Visit& visit) {
  for (const Run& run : runs) {
    for (int64_t i = 0; i < run.count; ++i) visit(run.start[side] + i);
  }
}

// `offset_of(side, number)` is the row-major position. Empty past `lattices_max`.
template <typename OffsetOf>
std::vector<Lattice> FoldRuns(const Runs& runs, size_t lattices_max, const OffsetOf& offset_of) {
  PatchFolder folder({INT64_MAX});
  for (const Run& run : runs) {
    for (int64_t i = 0; i < run.count; ++i)
      folder.Add(offset_of(0, run.start[0] + i), {}, offset_of(1, run.start[1] + i));
    if (folder.size() > lattices_max) return {};
  }
  std::vector<Lattice> lattices;
  for (Patch& patch : std::move(folder).Finish()) lattices.push_back(std::move(patch.where));
  return lattices;
}

std::vector<Lattice> FoldPlaces(const Piece& piece, size_t lattices_max) {
  // Longer runs are not walked, since a flat piece has as many places as elements.
  constexpr int64_t kWalkedRunMax = 1 << 12;
  const Coordinates step = {piece.slicing[0].inner, piece.slicing[1].inner};
  if (CountOf(piece.places) <= kWalkedRunMax * std::ssize(piece.places)) {
    return FoldRuns(piece.places, lattices_max,
                    [&](int side, int64_t place) { return place * step[side]; });
  }
  LatticeFolder folder;
  for (const auto& [start, count] : piece.places) {
    Lattice run = {{start[0] * step[0], start[1] * step[1]}};
    if (count > 1) run.axes = {{count, step}};
    folder.Add(std::move(run));
  }
  return std::move(folder).Finish();
}

// The numbers on one side, in order and once each, as runs whose sides are equal.
Runs SetOf(Runs runs, int side) {
  std::ranges::sort(runs, {}, [side](const Run& run) { return run.start[side]; });
  Runs set;
  for (const Run& run : runs) {
    const int64_t from =
        std::max(run.start[side], set.empty() ? 0 : set.back().start[0] + set.back().count);
    const int64_t count = run.start[side] + run.count - from;
    if (count > 0) Append(set, {{from, from}, count});
  }
  return set;
}

Runs Complement(const Runs& set, int64_t end) {
  Runs rest;
  int64_t from = 0;
  for (const Run& run : set) {
    if (run.start[0] > from) rest.push_back({{from, from}, run.start[0] - from});
    from = run.start[0] + run.count;
  }
  if (from < end) rest.push_back({{from, from}, end - from});
  return rest;
}

// Joins the regions that have the same slicing and the same `shared`, by the union of `joined`.
void JoinRegions(std::vector<Piece>& regions, Runs Piece::*shared, Runs Piece::*joined) {
  std::map<std::pair<Slicing, Runs>, Piece> groups;
  for (const Piece& region : regions) {
    const auto [group, is_new] = groups.try_emplace({region.slicing[0], region.*shared}, region);
    if (!is_new) std::ranges::copy(region.*joined, std::back_inserter(group->second.*joined));
  }
  regions.clear();
  for (auto& [key, region] : groups) {
    region.*joined = SetOf(std::move(region.*joined), 0);
    regions.push_back(std::move(region));
  }
}

// The slow way, for regions that are cut in different ways.
Runs UncoveredElements(const std::vector<Piece>& regions, int64_t size) {
  std::vector<bool> covered(size);
  for (const Piece& region : regions) {
    const Slicing& slicing = region.slicing[0];
    ForEachNumber(region.lines, 0, [&](int64_t line) {
      const int64_t start = slicing.Start(line);
      ForEachNumber(region.places, 0,
                    [&](int64_t place) { covered[start + place * slicing.inner] = true; });
    });
  }
  Runs rest;
  for (int64_t i = 0; i < size; ++i) {
    if (!covered[i]) Append(rest, {{i, i}, 1});
  }
  return rest;
}

// A few ranges are kept apart, so that padding and a fault can be told from each other.
void AddApart(const Piece& region, Runs Piece::*member, std::vector<Piece>& rest) {
  constexpr size_t kApartMax = 64;
  if ((region.*member).size() > kApartMax) return rest.push_back(region);
  for (const Run& run : region.*member) rest.emplace_back(region).*member = {run};
}

}  // namespace

Item::Item(const Entry& entry) : entry(&entry), name(entry.key), pattern(Join(name.parts, "*")) {}

Shape Item::Dims() const {
  Shape dims = shape();
  std::erase(dims, 1);
  return dims;
}

void Append(Runs& runs, const Run& run) {
  if (!runs.empty() && runs.back().start[0] + runs.back().count == run.start[0] &&
      runs.back().start[1] + runs.back().count == run.start[1]) {
    runs.back().count += run.count;
  } else {
    runs.push_back(run);
  }
}

int64_t CountOf(const Runs& runs) {
  int64_t count = 0;
  for (const Run& run : runs) count += run.count;
  return count;
}

int64_t CountOf(const Placement& placement) {
  int64_t count = 0;
  for (const Piece& piece : placement) count += piece.size();
  return count;
}

Runs Slice(const Runs& runs, int64_t first, int64_t count) {
  Runs part;
  for (auto run = runs.begin(); run != runs.end() && count > 0; first -= run++->count) {
    if (first >= run->count) continue;
    const int64_t skipped = std::max<int64_t>(first, 0);
    part.push_back({{run->start[0] + skipped, run->start[1] + skipped},
                    std::min(count, run->count - skipped)});
    count -= part.back().count;
  }
  return part;
}

int64_t LowestOf(const Runs& runs, int side) {
  int64_t lowest = INT64_MAX;
  for (const Run& run : runs) lowest = std::min(lowest, run.start[side]);
  return lowest;
}

Piece Piece::Flat(std::array<int, 2> tensors, std::array<int64_t, 2> sizes, Runs places) {
  return {.tensor = tensors,
          .slicing = {Slicing::Flat(sizes[0]), Slicing::Flat(sizes[1])},
          .lines = {{{0, 0}, 1}},
          .places = std::move(places)};
}

int64_t Piece::First(int side) const {
  return slicing[side].Start(LowestOf(lines, side)) + LowestOf(places, side) * slicing[side].inner;
}

std::vector<Lattice> Fold(const Piece& piece, size_t lattices_max) {
  const std::vector<Lattice> lines = FoldRuns(piece.lines, lattices_max, [&](int side, int64_t at) {
    return piece.slicing[side].Start(at);
  });
  const std::vector<Lattice> places = FoldPlaces(piece, lattices_max);
  if (lines.size() * places.size() > lattices_max) return {};
  std::vector<Lattice> products;
  for (const Lattice& line : lines) {
    for (const Lattice& place : places) {
      Lattice& both = products.emplace_back(line);
      for (const int side : {0, 1}) both.base[side] += place.base[side];
      both.axes.insert(both.axes.end(), place.axes.begin(), place.axes.end());
      std::ranges::stable_sort(both.axes, std::greater(), [](auto& axis) { return axis.step[0]; });
    }
  }
  return products;
}

std::vector<Piece> RestOf(const std::vector<const Piece*>& pieces, int side, int tensor,
                          int64_t size) {
  if (pieces.empty()) return {Piece::Flat({tensor, tensor}, {size, size}, {{{0, 0}, size}})};
  std::vector<Piece> regions;
  for (const Piece* piece : pieces) {
    regions.push_back({.tensor = {tensor, tensor},
                       .slicing = {piece->slicing[side], piece->slicing[side]},
                       .lines = SetOf(piece->lines, side),
                       .places = SetOf(piece->places, side)});
  }
  JoinRegions(regions, &Piece::places, &Piece::lines);
  JoinRegions(regions, &Piece::lines, &Piece::places);
  std::vector<Piece> rest;
  if (std::ranges::any_of(regions, [&](const Piece& one) { return one.size() == size; }))
    return rest;
  if (regions.size() > 1) {
    AddApart(Piece::Flat({tensor, tensor}, {size, size}, UncoveredElements(regions, size)),
             &Piece::places, rest);
    return rest;
  }
  const Slicing slicing = regions[0].slicing[0];
  Piece other_lines = regions[0];
  other_lines.lines = Complement(regions[0].lines, slicing.lines());
  other_lines.places = {{{0, 0}, slicing.length}};
  AddApart(other_lines, &Piece::lines, rest);
  regions[0].places = Complement(regions[0].places, slicing.length);
  AddApart(regions[0], &Piece::places, rest);
  return rest;
}

}  // namespace shardcheck::rearranged
