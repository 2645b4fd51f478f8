#include "harness/judge/maps/fault.h"

#include <algorithm>
#include <numeric>

#include "harness/trace/key_names.h"
#include "harness/trace/rules.h"

namespace shardcheck {

Landing LandingAt(const TraceMap& map, const MappedTensor& tensor, int64_t position) {
  Landing landing = {tensor.rank, {tensor.held.key, tensor.held.local_shape, position}};
  for (const Patch& patch : tensor.patches) {
    if (!patch.from.placed() || patch.where.base[0] > position) continue;
    ForEachPair(patch.where, [&](int64_t at, int64_t index) {
      if (at != position) return;
      const SourceTensor& source = map.sources[patch.from.source];
      landing.source = {source.key, source.shape, index};
      landing.is_linear = patch.from.fate != Fate::kDerived;
      landing.scale = patch.from.scale;
      landing.shift = patch.from.shift;
    });
  }
  return landing;
}

Finding MapFinding(Code code, const TraceMap& map, const std::vector<const MappedTensor*>& shown,
                   MapFault fault) {
  std::set<Names> patterns;
  for (const MappedTensor* tensor : shown) patterns.insert(KeyPattern(tensor->held.key).parts);
  fault.rules = DescribeRules(map, [&](const MappedTensor& tensor) {
    return patterns.contains(KeyPattern(tensor.held.key).parts);
  });
  Finding finding = {.code = code, .step = "load", .site = std::string(Name(code)), .what = "map"};
  std::set<int> ranks;
  for (const Landing& landing : fault.landings) {
    if (landing.held.key.empty()) continue;
    ranks.insert(landing.rank);
    if (!Contains(finding.keys, landing.held.key)) finding.keys.push_back(landing.held.key);
  }
  finding.ranks.assign(ranks.begin(), ranks.end());
  finding.details = {std::move(fault)};
  return finding;
}

Finding FindingAt(Code code, const TraceMap& map, const std::vector<Place>& places) {
  MapFault fault;
  std::vector<const MappedTensor*> shown;
  for (const auto& [tensor, position] : places) {
    shown.push_back(tensor);
    fault.landings.push_back(LandingAt(map, *tensor, position));
  }
  return MapFinding(code, map, shown, std::move(fault));
}

int64_t SamplingStep(const MappedTensor& tensor) {
  constexpr int64_t kSamplesMax = 1 << 17;
  int64_t step = 1 + tensor.size() / kSamplesMax;
  while (step > 1 && std::gcd(step, tensor.size()) > 1) ++step;
  return step;
}

}  // namespace shardcheck
