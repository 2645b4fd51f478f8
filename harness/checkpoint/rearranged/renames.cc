#include "harness/checkpoint/rearranged/renames.h"

#include <algorithm>
#include <set>

#include "harness/checkpoint/rearranged/search.h"
#include "harness/checkpoint/tools/selection.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace rearranged {
namespace {

using Likes = std::vector<const Item*>;

// The tensors under the keys of findings with that code.
std::vector<Item> Loners(const Checkpoint& checkpoint, Code code, const CheckpointResult& result) {
  std::set<std::string_view> keys;
  for (const KeyFinding& finding : result.findings) {
    if (finding.code == code) keys.insert(finding.keys.begin(), finding.keys.end());
  }
  std::vector<Item> loners;
  int64_t tensors = 0;
  for (const Entry& entry : checkpoint.entries) {
    if (entry.tensor() == nullptr || entry.tensor()->size_bytes() == 0) continue;
    ++tensors;
    if (keys.contains(entry.key)) loners.emplace_back(entry);
  }
  if (2 * std::ssize(loners) < tensors) loners.clear();
  return loners;
}

// The first of each pattern of keys.
Likes FirstOfEachKind(const std::vector<Item>& items) {
  std::map<std::string_view, const Item*> firsts;
  for (const Item& item : items) {
    const Item*& first = firsts.try_emplace(item.pattern, &item).first->second;
    if (item.name.numbers < first->name.numbers) first = &item;
  }
  Likes likes;
  for (const auto& [pattern, first] : firsts) likes.push_back(first);
  return likes;
}

// Tensors pair if they have the same numbers and shape, and either a sample of their values agrees
// or no other tensor is left with those.
std::vector<std::array<const Item*, 2>> PairKinds(std::array<Likes, 2> kinds) {
  std::vector<std::array<const Item*, 2>> pairs;
  for (const bool by_values : {true, false}) {
    std::map<std::tuple<Coordinates, Shape, uint64_t>, std::array<Likes, 2>> classes;
    for (const int side : {kActual, kExpected}) {
      for (const Item* item : std::exchange(kinds[side], {})) {
        const bool is_float = item->type()->numeric && Info(item->dtype()).family == Family::kFloat;
        const uint64_t sample =
            by_values ? SampleOf(*item, is_float ? DType::kBFloat16 : item->dtype()) : 0;
        classes[{item->name.numbers, item->shape(), sample}][side].push_back(item);
      }
    }
    for (auto& entry : classes) {
      std::array<Likes, 2>& like = entry.second;
      while (!like[kActual].empty() && !like[kExpected].empty() &&
             (by_values || like[kActual].size() + like[kExpected].size() == 2)) {
        // Of a tied pair, the names decide.
        const int side = like[kActual].size() < like[kExpected].size() ? kActual : kExpected;
        const auto other = std::ranges::max_element(like[1 - side], {}, [&](const Item* item) {
          return Likeness(like[side].back()->key(), item->key());
        });
        std::array<const Item*, 2>& pair = pairs.emplace_back();
        pair[side] = like[side].back();
        pair[1 - side] = *other;
        like[side].pop_back();
        like[1 - side].erase(other);
      }
      for (const int side : {kActual, kExpected})
        kinds[side].insert(kinds[side].end(), like[side].begin(), like[side].end());
    }
  }
  return pairs;
}

// One rule for each stretch of text between the numbers that differs.
Names RulesFor(const Item& actual, const Item& expected) {
  Names rules;
  for (size_t i = 0; i < actual.name.parts.size(); ++i) {
    std::string from = actual.name.parts[i];
    std::string to = expected.name.parts[i];
    if (from == to || (from.empty() && i > 0) || from.find('=') != std::string::npos) continue;
    // Without the last segment, one rule serves a weight and its bias.
    const std::string last = LastSegment(from);
    if (last == LastSegment(to) && last.size() + 1 < std::min(from.size(), to.size())) {
      from.resize(from.size() - last.size());
      to.resize(to.size() - last.size());
    }
    rules.push_back(fmt::format("{}{}={}", i == 0 ? "^" : "", from, to));
  }
  return rules;
}

// How many of ACTUAL's keys EXPECTED has after the rules, or -1 if two become one.
int64_t KeysPaired(const Names& rules, Checkpoint keys, const std::set<std::string_view>& wanted) {
  try {
    RenameKeys(rules, keys);
  } catch (const BadInput&) {
    return -1;
  }
  return std::ranges::count_if(keys.entries,
                               [&](const Entry& entry) { return wanted.contains(entry.key); });
}

Names FindRenames(const std::array<std::vector<Item>, 2>& loners, const Checkpoint& expected,
                  const Checkpoint& actual) {
  // Nobody types more rules, and trying each costs a walk over all keys.
  constexpr size_t kKindsMax = 64;
  const std::array kinds = {FirstOfEachKind(loners[kActual]), FirstOfEachKind(loners[kExpected])};
  if (std::max(kinds[0].size(), kinds[1].size()) > kKindsMax) return {};
  std::set<std::string_view> wanted;
  for (const Entry& entry : expected.entries) wanted.insert(entry.key);
  Checkpoint keys;
  for (const Entry& entry : actual.entries) keys.entries.push_back({entry.key, Literal()});
  Names rules;
  int64_t paired = KeysPaired({}, keys, wanted);
  for (const auto& [from, to] : PairKinds(kinds)) {
    Names longer = rules;
    for (std::string& rule : RulesFor(*from, *to)) {
      if (!Contains(longer, rule)) longer.push_back(std::move(rule));
    }
    if (const int64_t now = KeysPaired(longer, keys, wanted); now > paired) {
      rules = std::move(longer);
      paired = now;
    }
  }
  return rules;
}

}  // namespace
}  // namespace rearranged

void SuggestRearranged(const Checkpoint& expected, const Checkpoint& actual,
                       CheckpointResult& result) {
  const std::array loners = {rearranged::Loners(actual, Code::kKeyUnexpected, result),
                             rearranged::Loners(expected, Code::kKeyMissing, result)};
  if (loners[0].empty() || loners[1].empty()) return;
  result.notes.emplace_back(
      "most keys differ. If ACTUAL was converted from EXPECTED, --rearranged pairs their tensors "
      "by their values");
  result.renames = rearranged::FindRenames(loners, expected, actual);
  Names words;
  for (const std::string& rule : result.renames) words.push_back("--rename " + ShellWord(rule));
  if (!words.empty()) result.notes.push_back("these options pair more keys: " + Join(words, " "));
}

}  // namespace shardcheck
