#include "harness/run/script/kills.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "harness/core/tensor/values.h"

namespace shardcheck {
namespace {

// Whether `path` is `result`, or lies under it.
bool IsOfResult(const std::string& path, const std::string& result) {
  return result == "." || path == result || path.starts_with(result + "/");
}

}  // namespace

Operations::Operations(std::vector<FileOperation> operations,
                       const std::vector<FileOperation>& again)
    : operations_(std::move(operations)) {
  std::set<std::string> others;
  for (const FileOperation& operation : again) others.insert(operation.path);
  for (const FileOperation& operation : operations_) {
    if (others.contains(operation.path)) steady_paths_.insert(operation.path);
  }
}

std::string Operations::Identity(const FileOperation& operation) const {
  return fmt::format("{} {}", Name(operation.kind),
                     steady_paths_.contains(operation.path) ? operation.path : "");
}

std::string Operations::Pattern(const FileOperation& operation) const {
  std::string pattern = Identity(operation);
  std::erase_if(pattern, [](unsigned char c) { return std::isdigit(c) != 0; });
  return pattern;
}

std::vector<Operations::Kill> Operations::ChooseKills(const std::string& result, size_t most,
                                                      uint64_t seed) const {
  if (operations_.empty()) return {};
  // A result that is written once, at the end, is no save: only its first operation counts.
  size_t end = operations_.size();
  while (end > 0 && IsOfResult(operations_[end - 1].path, result)) --end;
  const auto of_result = [&](const FileOperation& one) { return IsOfResult(one.path, result); };
  const bool saves_there =
      end == 0 ||
      std::any_of(operations_.begin(), operations_.begin() + static_cast<int64_t>(end), of_result);
  if (saves_there) end = operations_.size();

  const size_t middle = end / 2 + Scramble(seed) % (end / 8 + 1);
  std::map<std::string, size_t> chosen;
  for (size_t position = 0; position < end; ++position) {
    const auto [entry, is_new] = chosen.emplace(Pattern(operations_[position]), position);
    if (!is_new && entry->second < middle) entry->second = position;
  }
  std::vector<Kill> kills;
  for (const auto& [pattern, position] : chosen) {
    kills.push_back({position});
    if (operations_[position].bytes > 1) kills.push_back({position, true});
  }
  // A fault may show only from some checkpoints, such as those inside an epoch.
  constexpr size_t kOtherSavesMax = 6;
  std::vector<size_t> saves;
  for (const auto& [pattern, positions] : Creations()) {
    if (saves.empty() || positions.size() < saves.size()) saves = positions;
  }
  std::erase_if(saves, [&](size_t position) {
    return position >= end || std::ranges::count(kills, position, &Kill::position) > 0;
  });
  std::ranges::sort(saves, {}, [&](size_t position) { return Scramble(seed + position); });
  for (size_t i = 0; i < std::min(saves.size(), kOtherSavesMax); ++i) kills.push_back({saves[i]});

  std::ranges::sort(kills, {}, [&](const Kill& kill) {
    return Scramble(seed + 2 * kill.position + (kill.halfway ? 1 : 0));
  });
  std::set<std::pair<FileOperation::Kind, bool>> kinds;
  std::vector<Kill> firsts = {{std::min(end, operations_.size() - 1)}};
  std::erase_if(kills, [&](const Kill& kill) {
    const bool is_first = kinds.emplace(operations_[kill.position].kind, kill.halfway).second;
    if (is_first) firsts.push_back(kill);
    return is_first;
  });
  kills.insert(kills.begin(), firsts.begin(), firsts.end());
  kills.resize(std::min(kills.size(), most));
  std::ranges::sort(kills, {},
                    [](const Kill& kill) { return std::pair(kill.position, kill.halfway); });
  return kills;
}

std::optional<Operations::Kill> Operations::LikeBefore(const Kill& kill, size_t position) const {
  const std::string pattern = Pattern(operations_[kill.position]);
  while (position-- > 0) {
    if (Pattern(operations_[position]) == pattern) return Kill{position, kill.halfway};
  }
  return std::nullopt;
}

Trap Operations::TrapOf(const Kill& kill) const {
  const std::string identity = Identity(operations_[kill.position]);
  const auto is_alike = [this, identity](const FileOperation& one) {
    return Identity(one) == identity;
  };
  auto earlier = std::count_if(operations_.begin(),
                               operations_.begin() + static_cast<int64_t>(kill.position), is_alike);
  const auto springs = [=](const FileOperation& one) mutable {
    return is_alike(one) && earlier-- == 0;
  };
  return {Misfortune::kKillAll, springs, kill.halfway};
}

std::map<std::string, std::vector<size_t>> Operations::Creations() const {
  std::map<std::string, std::vector<size_t>> all;
  for (size_t position = 0; position < operations_.size(); ++position) {
    if (operations_[position].kind == FileOperation::Kind::kCreate)
      all[Pattern(operations_[position])].push_back(position);
  }
  auto recurring = all;
  std::erase_if(recurring, [](const auto& entry) { return entry.second.size() < 2; });
  return recurring.empty() ? all : recurring;
}

bool Operations::AreAllIn(const std::vector<FileOperation>& others) const {
  std::map<std::string, size_t> counts;
  for (const FileOperation& one : others) ++counts[Pattern(one)];
  return std::ranges::all_of(
      Creations(), [&](const auto& entry) { return counts[entry.first] >= entry.second.size(); });
}

}  // namespace shardcheck
