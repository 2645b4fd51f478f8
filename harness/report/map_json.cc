#include "harness/report/map_json.h"

#include <algorithm>
#include <set>

#include "harness/core/base/errors.h"
#include "harness/core/base/text.h"
#include "harness/trace/key_names.h"
#include "harness/trace/rules.h"

namespace shardcheck {
namespace {

constexpr int64_t kPictureSideMax = 32;
constexpr size_t kPicturesMax = 32;
constexpr size_t kRulesMax = 1000;

// Each cell stands for its first element.
Json EncodePicture(const TraceMap& map, int index) {
  const SourceTensor& source = map.sources[index];
  const int64_t height = source.shape.empty() ? 1 : source.shape.front();
  const int64_t width = source.size() / height;
  const int64_t rows = std::min(height, kPictureSideMax);
  const int64_t columns = std::min(width, kPictureSideMax);
  std::vector<std::map<std::string, std::vector<int>>> holders(rows * columns);
  map.ForEachPatchOf(index, [&](const MappedTensor& tensor, const Patch& patch) {
    ForEachPair(patch.where, [&](int64_t /*position*/, int64_t at) {
      const int64_t row = at / width * rows;
      const int64_t column = at % width * columns;
      if (row % height >= rows || column % width >= columns) return;
      std::vector<int>& ranks = holders[row / height * columns + column / width][tensor.held.key];
      if (ranks.empty() || ranks.back() != tensor.rank) ranks.push_back(tensor.rank);
    });
  });
  Names legend;
  std::vector<size_t> cells;
  for (const auto& cell : holders) {
    Names places;
    for (const auto& [key, ranks] : cell) places.push_back(Numbered("rank", ranks) + ": " + key);
    const std::string text =
        places.empty() && source.rest_is_used ? "computed values" : Join(places, "; ");
    if (!Contains(legend, text)) legend.push_back(text);
    cells.push_back(std::ranges::find(legend, text) - legend.begin());
  }
  return {{"key", source.key},  {"shape", source.shape}, {"rows", rows},
          {"columns", columns}, {"cells", cells},        {"legend", legend}};
}

}  // namespace

Json EncodeMapView(const TraceMap& map, const Names& first) {
  Names rules = DescribeRules(map);
  if (const size_t count = rules.size(); count > kRulesMax) {
    rules.resize(kRulesMax);
    rules.push_back(fmt::format("and {} more", count - kRulesMax));
  }
  Json pictures = Json::array();
  std::set<Names> drawn;
  for (const bool only_first : {true, false}) {
    for (int index = 0; index < std::ssize(map.sources) && pictures.size() < kPicturesMax;
         ++index) {
      const SourceTensor& source = map.sources[index];
      if (source.size() > 0 && (!only_first || Contains(first, source.key)) &&
          drawn.insert(KeyPattern(source.key).parts).second)
        pictures.push_back(EncodePicture(map, index));
    }
  }
  return {{"rules", rules}, {"pictures", pictures}};
}

MapView DecodeMapView(const Json& encoded) {
  MapView view = {encoded.at("rules")};
  for (const Json& entry : encoded.at("pictures")) {
    const MapPicture& picture = view.pictures.emplace_back(
        MapPicture{entry.at("key"), entry.at("shape"), entry.at("rows"), entry.at("columns"),
                   entry.at("cells"), entry.at("legend")});
    if (picture.rows < 1 || picture.columns < 1 ||
        std::ssize(picture.cells) != int64_t{picture.rows} * picture.columns ||
        std::ranges::max(picture.cells) >= picture.legend.size())
      throw BadInput("a picture of a map does not fill its grid");
  }
  return view;
}

}  // namespace shardcheck
