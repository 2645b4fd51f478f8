#include "harness/checkpoint/tools/shares.h"

#include <algorithm>
#include <set>

#include "harness/core/base/interrupt.h"
#include "harness/core/tensor/values.h"

namespace shardcheck {

std::vector<EntryPair> ShareOf(const std::vector<EntryPair>& pairs, int index, int count) {
  std::vector<std::pair<int64_t, size_t>> by_size;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const StoredTensor* tensor = pairs[i].expected->tensor();
    if (tensor != nullptr && pairs[i].actual->tensor() != nullptr) {
      by_size.emplace_back(-tensor->size_bytes(), i);
    }
  }
  std::sort(by_size.begin(), by_size.end());
  std::set<std::pair<int64_t, int>> loads;
  for (int runner = 1; runner <= count; ++runner) loads.emplace(0, runner);
  std::vector<int> runners(pairs.size(), 1);
  for (const auto& [negated_bytes, pair] : by_size) {
    const auto [bytes, runner] = loads.extract(loads.begin()).value();
    runners[pair] = runner;
    loads.emplace(bytes - negated_bytes, runner);
  }
  std::vector<EntryPair> share;
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (runners[i] == index) share.push_back(pairs[i]);
  }
  return share;
}

uint64_t HashSides(const Checkpoint& expected, const Checkpoint& actual) {
  constexpr int64_t kSampleElements = 16;
  uint64_t hash = 0;
  for (const Checkpoint* side : {&expected, &actual}) {
    hash = MixSeed(hash, std::to_string(side->entries.size()));
    for (const Entry& entry : side->entries) {
      ThrowIfInterrupted();
      hash = MixSeed(hash, entry.key);
      if (const Literal* literal = entry.literal()) hash = MixSeed(hash, literal->text);
      const StoredTensor* tensor = entry.tensor();
      if (tensor == nullptr) continue;
      const TensorSource& values = tensor->values();
      const int64_t count = std::min(kSampleElements, values.size());
      hash = MixSeed(hash, fmt::format("{} {}", tensor->type->name, Describe(tensor->shape())));
      hash = MixSeed(hash, values.Read((values.size() - count) / 2, count).bytes());
    }
  }
  return hash;
}

}  // namespace shardcheck
