#include "harness/trace/key_names.h"

#include <algorithm>

#include "harness/core/base/text.h"

namespace shardcheck {

KeyPattern::KeyPattern(const std::string& key) : parts{""} {
  constexpr size_t kDigitsMax = 9;
  for (size_t at = 0; at < key.size();) {
    const size_t end = std::min(key.find_first_not_of("0123456789", at), key.size());
    const bool stands_alone = (at == 0 || key[at - 1] == '.' || key[at - 1] == '_') &&
                              (end == key.size() || key[end] == '.');
    // A leading zero would not be spelled again.
    if (end > at && stands_alone && end - at <= kDigitsMax && (key[at] != '0' || end == at + 1)) {
      numbers.push_back(std::stoll(key.substr(at, end - at)));
      parts.emplace_back();
      at = end;
    } else {
      parts.back() += key[at++];
    }
  }
}

Names PatternsOf(const Names& keys) {
  Names patterns;
  for (const std::string& key : keys) {
    std::string pattern = Join(KeyPattern(key).parts, "*");
    if (!Contains(patterns, pattern)) patterns.push_back(std::move(pattern));
  }
  return patterns;
}

std::string OwnerOfKey(const std::string& key) {
  const size_t dot = key.rfind('.');
  return dot == std::string::npos ? "" : key.substr(0, dot);
}

std::string LastSegment(const std::string& key) { return key.substr(key.rfind('.') + 1); }

bool NamesScales(const std::string& key) {
  return LastSegment(key).find("scale") != std::string::npos;
}

bool StaysPositive(const std::string& key) { return NamesScales(key) || key.ends_with("var"); }

bool MayBeQuantized(const Holding& tensor) {
  const DTypeInfo& info = Info(tensor.dtype);
  return info.size_bytes == 1 && info.family != Family::kBool && !NamesScales(tensor.key);
}

const Holding* FindScales(const Holding& weight, const std::vector<Holding>& all) {
  const Holding* lone = nullptr;
  for (const Holding& other : all) {
    if (other.role == Role::kObject || Info(other.dtype).family != Family::kFloat ||
        !NamesScales(other.key) || OwnerOfKey(other.key) != OwnerOfKey(weight.key))
      continue;
    if (other.key.starts_with(weight.key + "_")) return &other;
    if (Contains({"scale", "scales", "scale_inv", "w_scale"}, LastSegment(other.key)))
      lone = &other;
  }
  return lone;
}

}  // namespace shardcheck
