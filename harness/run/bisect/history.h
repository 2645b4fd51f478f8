#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace shardcheck {

// What a saved case does under one version. Another failure than the saved one is untestable.
enum class Behaviour : uint8_t { kNotTried, kPasses, kFails, kUntestable };

// Tries as few of `count` versions, oldest first, as place a change between them, or every one if
// `exhaustive`. Ends that agree prove nothing of the middle, so then it tries every one too.
std::vector<Behaviour> Bisect(size_t count, bool exhaustive,
                              const std::function<Behaviour(size_t)>& try_version);

// Two versions that behave differently, with no tested one between them.
struct Change {
  size_t from;
  size_t to;
  bool operator==(const Change&) const = default;
};

std::vector<Change> FindChanges(const std::vector<Behaviour>& history);

}  // namespace shardcheck
