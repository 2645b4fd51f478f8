#include "harness/search/expected.h"

#include <algorithm>

#include "harness/core/base/text.h"

namespace shardcheck {

bool ExpectedFailure::Covers(std::string_view its_kind, std::string_view its_code,
                             const Names& its_keys, const Json& values) const {
  for (const auto& [name, allowed] : params.items()) {
    if (!values.contains(name) ||
        std::find(allowed.begin(), allowed.end(), values[name]) == allowed.end())
      return false;
  }
  const auto is_listed = [&](const std::string& key) { return MatchesAny(keys, key); };
  return (kind.empty() || kind == its_kind) && (code.empty() || code == its_code) &&
         (keys.empty() || (!its_keys.empty() && std::ranges::all_of(its_keys, is_listed)));
}

std::vector<const ExpectedFailure*> Foreknowledge::Covering(const Case& test_case,
                                                            const Finding& finding) const {
  std::vector<const ExpectedFailure*> covering;
  for (const ExpectedFailure& one : expected) {
    if (one.Covers(Name(finding.kind()), Name(finding.code), finding.keys, test_case.model.params))
      covering.push_back(&one);
  }
  return covering;
}

}  // namespace shardcheck
