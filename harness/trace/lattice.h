// Regular sets of integer points. Elements fold into them to make a map small, and a map's parts
// fold into them again to make rules.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace shardcheck {

using Coordinates = std::vector<int64_t>;

// The points base + i * axes[0].step + j * axes[1].step + ..., with the last axis running fastest.
struct Lattice {
  struct Axis {
    int64_t count;
    Coordinates step;
    auto operator<=>(const Axis&) const = default;
  };

  int64_t size() const;
  bool operator==(const Lattice&) const = default;

  Coordinates base;
  std::vector<Axis> axes;
};

// Joins neighbours that are equal but for an even spacing. The result has the same points in the
// same order, and does not change when every point is shifted alike.
class LatticeFolder {
 public:
  void Add(Lattice lattice) { AddAt(0, std::move(lattice)); }
  // How many lattices are final already.
  size_t size() const { return done_.size(); }
  std::vector<Lattice> Finish() &&;

 private:
  static constexpr size_t kLevels = 5;

  struct Row {
    Lattice first;
    int64_t count = 1;
    Coordinates step;
  };

  void AddAt(size_t level, Lattice lattice);
  void Flush(size_t level);

  std::array<std::optional<Row>, kLevels> rows_;
  std::vector<Lattice> done_;
};

// Folds single points.
std::vector<Lattice> FoldPoints(const std::vector<Coordinates>& points);

// Calls `visit(x, y)` for each point, in order, of a lattice with two coordinates.
template <typename Visit>
void ForEachPair(const Lattice& lattice, const Visit& visit) {
  const auto walk = [&](const auto& self, size_t depth, int64_t x, int64_t y) -> void {
    const Lattice::Axis& axis = lattice.axes[depth];
    const int64_t dx = axis.step[0];
    const int64_t dy = axis.step[1];
    const bool innermost = depth + 1 == lattice.axes.size();
    for (int64_t i = 0; i < axis.count; ++i, x += dx, y += dy) {
      if (innermost) {
        visit(x, y);
      } else {
        self(self, depth + 1, x, y);
      }
    }
  };
  if (lattice.axes.empty()) {
    visit(lattice.base[0], lattice.base[1]);
  } else {
    walk(walk, 0, lattice.base[0], lattice.base[1]);
  }
}

}  // namespace shardcheck
