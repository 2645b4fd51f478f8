#include "harness/checkpoint/tools/twins.h"

#include <algorithm>

namespace shardcheck {
namespace {

// Of the middle, since a tensor's first values are often padding's zeros.
std::optional<size_t> SampleHash(const TensorSource& tensor) {
  const int64_t count = std::min<int64_t>(tensor.size(), 64);
  const std::string bytes = tensor.Read((tensor.size() - count) / 2, count).bytes();
  if (count < 2 || std::equal(bytes.begin() + tensor.width(), bytes.end(), bytes.begin()))
    return {};
  return std::hash<std::string>()(bytes + Describe(tensor.shape()));
}

}  // namespace

std::vector<const Entry*> TwinIndex::Candidates(const TensorSource& tensor) {
  constexpr size_t kCandidatesMax = 8;
  const std::optional<size_t> hash = SampleHash(tensor);
  if (!hash) return {};
  std::call_once(built_, [&] {
    for (const Entry& entry : checkpoint_.entries) {
      const auto own = entry.tensor() ? SampleHash(entry.tensor()->values()) : std::nullopt;
      if (own && by_hash_[*own].size() < kCandidatesMax) by_hash_[*own].push_back(&entry);
    }
  });
  const auto found = by_hash_.find(*hash);
  if (found == by_hash_.end()) return {};
  std::vector<const Entry*> candidates = found->second;
  std::erase_if(candidates, [&](const Entry* entry) {
    const TensorSource& other = entry->tensor()->values();
    return other.dtype() != tensor.dtype() || other.shape() != tensor.shape();
  });
  return candidates;
}

}  // namespace shardcheck
