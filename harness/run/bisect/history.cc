#include "harness/run/bisect/history.h"

#include <optional>

namespace shardcheck {
namespace {

bool IsTested(Behaviour behaviour) {
  return behaviour == Behaviour::kPasses || behaviour == Behaviour::kFails;
}

std::vector<size_t> NotTriedBetween(const std::vector<Behaviour>& history, size_t low,
                                    size_t high) {
  std::vector<size_t> open;
  for (size_t i = low + 1; i < high; ++i) {
    if (history[i] == Behaviour::kNotTried) open.push_back(i);
  }
  return open;
}

}  // namespace

std::vector<Behaviour> Bisect(size_t count, bool exhaustive,
                              const std::function<Behaviour(size_t)>& try_version) {
  std::vector<Behaviour> history(count, Behaviour::kNotTried);
  const auto tested = [&](size_t i) {
    if (history[i] == Behaviour::kNotTried) history[i] = try_version(i);
    return IsTested(history[i]);
  };
  size_t low = 0;
  while (low < count && !tested(low)) ++low;
  if (low == count) return history;
  size_t high = count - 1;
  while (!tested(high)) --high;

  const bool halves = !exhaustive && history[low] != history[high];
  for (auto open = NotTriedBetween(history, low, high); !open.empty();
       open = NotTriedBetween(history, low, high)) {
    const size_t next = open[halves ? open.size() / 2 : 0];
    if (tested(next) && halves) (history[next] == history[low] ? low : high) = next;
  }
  return history;
}

std::vector<Change> FindChanges(const std::vector<Behaviour>& history) {
  std::vector<Change> changes;
  std::optional<size_t> last;
  for (size_t i = 0; i < history.size(); ++i) {
    if (!IsTested(history[i])) continue;
    if (last && history[*last] != history[i]) changes.push_back({*last, i});
    last = i;
  }
  return changes;
}

}  // namespace shardcheck
