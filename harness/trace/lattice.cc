#include "harness/trace/lattice.h"

#include <utility>

namespace shardcheck {

int64_t Lattice::size() const {
  int64_t points = 1;
  for (const Axis& axis : axes) points *= axis.count;
  return points;
}

void LatticeFolder::AddAt(size_t level, Lattice lattice) {
  if (level == kLevels) {
    done_.push_back(std::move(lattice));
    return;
  }
  if (std::optional<Row>& row = rows_[level]; row && row->first.axes == lattice.axes) {
    const Coordinates& start = row->first.base;
    row->step.resize(start.size());
    bool continues = true;
    for (size_t i = 0; i < start.size(); ++i) {
      if (row->count == 1) row->step[i] = lattice.base[i] - start[i];
      continues &= lattice.base[i] == start[i] + row->count * row->step[i];
    }
    if (continues) {
      ++row->count;
      return;
    }
  }
  Flush(level);
  rows_[level] = Row{std::move(lattice)};
}

void LatticeFolder::Flush(size_t level) {
  std::optional<Row> row = std::exchange(rows_[level], std::nullopt);
  if (!row) return;
  std::vector<Lattice::Axis>& axes = row->first.axes;
  if (row->count > 1) axes.insert(axes.begin(), {row->count, std::move(row->step)});
  AddAt(level + 1, std::move(row->first));
}

std::vector<Lattice> LatticeFolder::Finish() && {
  for (size_t level = 0; level < kLevels; ++level) Flush(level);
  return std::move(done_);
}

std::vector<Lattice> FoldPoints(const std::vector<Coordinates>& points) {
  LatticeFolder folder;
  for (const Coordinates& point : points) folder.Add({point});
  return std::move(folder).Finish();
}

}  // namespace shardcheck
