#include "properties/plan/inventory.h"

#include <algorithm>
#include <map>

#include "harness/core/tensor/values.h"

namespace shardcheck {
namespace {

bool IsLargeReport(const Report& report) {
  constexpr int64_t kLargeBytes = int64_t{16} << 20;
  int64_t bytes = 0;
  for (const Holding& holding : report.holdings()) {
    bytes += ByteCount(holding.dtype, holding.shape).value_or(0);
  }
  return bytes >= kLargeBytes;
}

}  // namespace

Inventory::Inventory(const RankRecord& record)
    : live(record.reports.at("live")), state(record.reports.at("state")) {
  const Json& modules = live.facts().at("modules");
  std::map<uint64_t, int> registrations;
  for (const Json& module : modules) {
    has_shared_module |= ++registrations[module.at("identity")] > 1;
  }
  const std::vector<Holding>& holdings = live.holdings();
  const std::vector<size_t> ties = live.Ties();
  for (size_t i = 0; i < ties.size(); ++i) has_ties |= ties[i] != i;

  root_is_container = modules.at(0).at("container");
  for (const Json& module : modules) {
    const std::string path = module.at("path");
    if (path.empty() || module.at("container") || registrations[module.at("identity")] > 1)
      continue;
    bool has_parameter = false;
    bool shares = false;
    for (size_t i = 0; i < holdings.size(); ++i) {
      const bool inside = IsWithin(holdings[i].key, path);
      has_parameter |= inside && holdings[i].role == Role::kParameter;
      shares |= inside != IsWithin(holdings[ties[i]].key, path);
    }
    if (has_parameter) wrappable.push_back(path);
    if (has_parameter && !shares) shardable.push_back(path);
  }
  if (const Report* calls = record.Find(kCallsReport)) {
    const Names contained = calls->facts().at("self_contained");
    std::erase_if(shardable, [&](const std::string& path) { return !Contains(contained, path); });
  }
}

std::vector<const Holding*> Inventory::Parameters() const {
  std::vector<const Holding*> parameters;
  for (const Holding& holding : live.holdings()) {
    if (holding.role == Role::kParameter) parameters.push_back(&holding);
  }
  return parameters;
}

bool Inventory::IsLarge() const { return IsLargeReport(state); }

bool Inventory::HasSubclass() const {
  return std::any_of(live.holdings().begin(), live.holdings().end(),
                     [](const Holding& holding) { return !holding.subclass.empty(); });
}

bool Inventory::HasQuantized() const {
  return std::any_of(live.holdings().begin(), live.holdings().end(),
                     [](const Holding& holding) { return holding.granule > 0; });
}

bool Inventory::RenamesKeys() const {
  return std::any_of(state.holdings().begin(), state.holdings().end(), [&](const Holding& entry) {
    return entry.role != Role::kObject && live.Find(entry.key) == nullptr;
  });
}

Names Inventory::TrainedKeys() const {
  Names keys;
  const std::vector<size_t> ties = live.Ties();
  for (size_t i = 0; i < ties.size(); ++i) {
    const Holding& holding = live.holdings()[i];
    if (holding.role == Role::kParameter && holding.trainable && ties[i] == i)
      keys.push_back(holding.key);
  }
  return keys;
}

Names Inventory::FrozenKeys() const {
  Names keys;
  for (const Holding* parameter : Parameters()) {
    if (!parameter->trainable) keys.push_back(parameter->key);
  }
  return keys;
}

Names Inventory::ObjectKeys() const {
  Names keys;
  for (const Holding& holding : state.holdings()) {
    if (holding.role == Role::kObject) keys.push_back(holding.key);
  }
  return keys;
}

bool IsWithin(const std::string& path, const std::string& ancestor) {
  return ancestor.empty() || (path.starts_with(ancestor) &&
                              (path.size() == ancestor.size() || path[ancestor.size()] == '.'));
}

State GenerateState(const Report& report, uint64_t seed, const State& weights, bool wide) {
  const auto generate = IsLargeReport(report) ? StreamValues
                        : wide                ? GenerateWideValues
                                              : GenerateValues;
  std::map<std::string_view, const Tensor*> real;
  for (const NamedTensor& entry : weights) real[entry.key] = &entry.tensor;
  State state;
  const std::vector<size_t> ties = report.Ties();
  std::map<size_t, std::string> first_key;
  for (size_t i = 0; i < ties.size(); ++i) {
    const Holding& holding = report.holdings()[i];
    if (holding.role == Role::kObject || holding.role == Role::kTransient) continue;
    const std::string& origin = first_key.try_emplace(ties[i], holding.key).first->second;
    const auto found = real.find(origin);
    const bool is_real = found != real.end() && found->second->shape() == holding.shape;
    state.push_back({holding.key,
                     is_real ? Cast(*found->second, holding.dtype)
                             : generate(seed, origin, holding.dtype, holding.shape),
                     origin == holding.key ? "" : origin});
  }
  return state;
}

}  // namespace shardcheck
