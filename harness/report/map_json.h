// A map as reports have it.
#pragma once

#include "harness/trace/map.h"

namespace shardcheck {

// Which ranks hold each block of one source tensor. Its first dimension runs down.
struct MapPicture {
  std::string key;
  Shape shape;
  int rows = 0;
  int columns = 0;
  // For each cell, row by row, a position in `legend`.
  std::vector<size_t> cells;
  // "rank 0: w13", or empty for what reaches no rank.
  Names legend;
};

struct MapView {
  Names rules;
  std::vector<MapPicture> pictures;
};

// The fields "rules" and "pictures". Of keys that differ only by numbers, one that `first` has is
// drawn, or else the first.
Json EncodeMapView(const TraceMap& map, const Names& first = {});
// Throws BadInput or a Json::exception.
MapView DecodeMapView(const Json& encoded);

}  // namespace shardcheck
