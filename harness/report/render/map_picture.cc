#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/report/render/render.h"

namespace shardcheck {
namespace {

// Successive hues are far apart, and none is the red of what is lost.
std::string ColourOfHolder(const MapPicture& picture, size_t entry) {
  if (picture.legend[entry].empty()) return "#cf222e";
  return fmt::format("hsl({},55%,72%)", 45 + (165 + entry * 103) % 270);
}

std::string RenderPicture(const MapPicture& picture) {
  const int width = std::clamp(192 / picture.columns, 6, 48);
  const int height = std::clamp(160 / picture.rows, 5, 24);
  const auto label = [&](size_t entry) {
    return picture.legend[entry].empty() ? "no rank" : EscapeMarkup(picture.legend[entry]);
  };
  std::string blocks;
  for (int cell = 0, end = 0; cell < std::ssize(picture.cells); cell = end) {
    const size_t entry = picture.cells[cell];
    for (end = cell + 1; end % picture.columns != 0 && picture.cells[end] == entry;) ++end;
    blocks += fmt::format(
        R"(<rect x="{}" y="{}" width="{}" height="{}" fill="{}"><title>{}</title></rect>)",
        cell % picture.columns * width, cell / picture.columns * height, (end - cell) * width,
        height, ColourOfHolder(picture, entry), label(entry));
  }
  std::string legend;
  for (size_t entry = 0; entry < picture.legend.size(); ++entry) {
    legend += fmt::format(R"(<br><span style="color:{}">&#9632;</span> {})",
                          ColourOfHolder(picture, entry), label(entry));
  }
  return fmt::format(
      R"(<figure><svg role="img" aria-label="Ranks by block" width="{0}" height="{1}" viewBox="0 0 {0} {1}" shape-rendering="crispEdges">{2}</svg>
<figcaption><b>{3}</b> {4}{5}</figcaption></figure>
)",
      picture.columns * width, picture.rows * height, blocks, EscapeMarkup(picture.key),
      Describe(picture.shape), legend);
}

}  // namespace

std::string RenderMapView(const MapView& view) {
  std::string html = "<pre>" + EscapeMarkup(Join(view.rules, "\n")) + "</pre>\n" +
                     "<p>Where each block of the checkpoint lands. The first dimension runs "
                     "down.</p>\n<div style=\"display: flex; flex-wrap: wrap; gap: 1.5em\">\n";
  for (const MapPicture& picture : view.pictures) html += RenderPicture(picture);
  return html + "</div>\n";
}

}  // namespace shardcheck
