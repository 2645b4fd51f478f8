// Learns a map from loads of coded values. It needs nothing from the code that loads them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "harness/trace/map.h"

namespace shardcheck {

// What each rank holds after one load.
using RankReports = std::vector<Report>;

// Loads each state into a destination of its own that was poisoned first. A state that lacks keys
// takes them from the first. Returns nothing if that failed.
using Probe = std::function<std::optional<std::vector<RankReports>>(const std::vector<State>&)>;

struct NoMap {
  enum class Why : uint8_t {
    kProbeFailed,
    kNotFixed,  // Equal loads gave unequal results.
    kNoTensors,
    kUnreadable,  // A tensor's values could not be read, or there are too many patches.
  };
  Why why = Why::kProbeFailed;
  // A sentence for the user. Empty if the probe failed.
  std::string problem;
};

NoMap NotFixed(int rank, const std::string& key);

// With kCopies, whatever is no copy and no constant counts as computed.
enum class Depth : uint8_t { kCopies, kFunctions };

// Traces a load of the tensors of `state`. The first call of `probe` begins with the fresh values,
// and is the only one if every element is a copy or a constant.
std::variant<TraceMap, NoMap> Trace(const Report& state, uint64_t seed, const Probe& probe,
                                    Depth depth = Depth::kFunctions);

}  // namespace shardcheck
