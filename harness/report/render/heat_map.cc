#include <algorithm>
#include <set>

#include "harness/report/render/render.h"

namespace shardcheck {
namespace {

constexpr int kLabelPixels = 60;
constexpr int kPadPixels = 20;

std::string CellColour(double error, double largest) {
  if (error < 0) return "#8250df";
  if (error == 0) return "#eef1f4";
  // The smallest error must still stand out from none.
  return fmt::format("hsl(0,80%,{:.0f}%)", 82 - 42 * error / largest);
}

}  // namespace

std::string RenderHeatMap(const HeatMap& map) {
  const int width = std::clamp(640 / map.columns, 10, 64);
  const int height = std::clamp(320 / map.rows, 14, 32);
  const double largest = *std::max_element(map.errors.begin(), map.errors.end());
  std::string cells;
  std::string borders;
  std::string labels;
  std::set<int> labelled;
  for (int cell = 0; cell < map.rows * map.columns; ++cell) {
    const int row = cell / map.columns;
    const int column = cell % map.columns;
    const int x = kLabelPixels + column * width;
    const int y = kPadPixels + row * height;
    const int rank = map.ranks[cell];
    const double error = map.errors[cell];
    const std::string owner = rank < 0 ? "one device" : fmt::format("rank {}", rank);
    cells += fmt::format(
        R"(<rect x="{}" y="{}" width="{}" height="{}" fill="{}"><title>{}: {}</title></rect>)", x,
        y, width, height, CellColour(error, largest), owner,
        error < 0 ? "not finite" : fmt::format("error {:.3g}", error));
    if (column == 0 || map.ranks[cell - 1] != rank)
      borders += fmt::format("M{} {}v{}", x, y, height);
    if (row == 0 || map.ranks[cell - map.columns] != rank) {
      borders += fmt::format("M{} {}h{}", x, y, width);
    }
    if (!labelled.insert(rank).second) continue;
    // Beside the grid where a shard begins at its edge, and otherwise on the shard's first cell.
    labels += fmt::format(
        R"(<text x="{}" y="{}" text-anchor="{}">{}</text>)", column == 0 ? x - 5 : x + 3,
        column > 0 && row == 0 ? y - 5 : y + height / 2 + 4, column == 0 ? "end" : "start", owner);
  }
  const int right = kLabelPixels + map.columns * width;
  const int bottom = kPadPixels + map.rows * height;
  borders += fmt::format("M{} {}V{}H{}", right, kPadPixels, bottom, kLabelPixels);
  return fmt::format(
      R"(<figure><svg role="img" aria-label="Error by element" width="{0}" height="{1}" viewBox="0 0 {0} {1}" font-size="11">
<g stroke="#fff">{2}</g>
<path class="borders" d="{3}" fill="none" stroke="#1f2328" stroke-width="2"/>{4}</svg>
<figcaption>{5} [{6}], with its first dimension running down. Grey agrees, the darkest red is an error of {7:.3g}, and purple is not finite. Black lines are the borders of shards.</figcaption></figure>
)",
      right + kLabelPixels, bottom + 4, cells, borders, labels, EscapeMarkup(map.key),
      fmt::join(map.shape, ", "), std::max(largest, 0.0));
}

}  // namespace shardcheck
