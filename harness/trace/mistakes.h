// The changes to a map that undo the mistakes which converters usually make.
#pragma once

#include <functional>

#include "harness/trace/map.h"

namespace shardcheck {

struct Mend {
  // "transpose 'o.weight'".
  std::string change;
  // What the tensors that it changes would then hold, by their positions in the map.
  std::map<size_t, std::vector<Whence>> origins;
};

// Visits each distinct mend, the likeliest first, until `visit` returns false. A mend changes all
// layers and ranks alike, and only elements that are copies. A large map has none.
void ForEachMend(const TraceMap& map, const std::function<bool(const Mend&)>& visit);

}  // namespace shardcheck
