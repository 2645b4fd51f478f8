#include "harness/checkpoint/tools/pairing.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>
#include <utility>

#include "harness/checkpoint/tools/selection.h"
#include "harness/core/base/text.h"
#include "harness/core/compare/causes.h"

namespace shardcheck {
namespace {

using Entries = std::vector<const Entry*>;

// The entries that have no partner yet.
struct Loners {
  Entries missing;
  Entries unexpected;
};

// Moves the entries whose `name`s are equal from `loners` to the result.
template <typename ExpectedName, typename ActualName>
std::vector<EntryPair> TakePairs(Loners& loners, ExpectedName expected_name,
                                 ActualName actual_name) {
  std::unordered_map<decltype(actual_name(std::string())), const Entry**> by_name;
  for (const Entry*& entry : loners.unexpected) by_name.emplace(actual_name(entry->key), &entry);
  std::vector<EntryPair> pairs;
  for (const Entry*& entry : loners.missing) {
    const auto partner = by_name.find(expected_name(entry->key));
    if (partner == by_name.end() || *partner->second == nullptr) continue;
    pairs.push_back({std::exchange(entry, nullptr), std::exchange(*partner->second, nullptr)});
  }
  std::erase(loners.missing, nullptr);
  std::erase(loners.unexpected, nullptr);
  return pairs;
}

// The prefix that turns the most keys of `shorter` into keys of `longer`, if it does so for at
// least half of either: "weight" ends many a key that has nothing to do with it.
std::string CommonestPrefix(const Entries& longer, const Entries& shorter) {
  std::unordered_set<std::string_view> keys;
  for (const Entry* entry : shorter) keys.insert(entry->key);
  std::map<std::string_view, size_t> votes;
  for (const Entry* entry : longer) {
    const std::string_view key = entry->key;
    for (size_t dot = key.find('.'); dot != std::string_view::npos; dot = key.find('.', dot + 1)) {
      if (keys.contains(key.substr(dot + 1))) ++votes[key.substr(0, dot + 1)];
    }
  }
  const auto best = std::max_element(votes.begin(), votes.end(),
                                     [](auto& a, auto& b) { return a.second < b.second; });
  if (best == votes.end() || 2 * best->second < std::min(longer.size(), shorter.size())) return {};
  return std::string(best->first);
}

void ReportRenamed(const std::vector<EntryPair>& renamed, const std::string& cause,
                   std::vector<EntryPair>& pairs, CheckpointResult& result) {
  if (renamed.empty()) return;
  KeyFinding finding{Code::kKeyMisnamed, {}, "", cause};
  for (const EntryPair& pair : renamed) finding.keys.push_back(pair.expected->key);
  for (const EntryPair& pair : renamed) finding.keys.push_back(pair.actual->key);
  finding.message = fmt::format("{} {}, as '{}' to '{}'; their values were compared all the same",
                                Counted(std::ssize(renamed), "key"), cause,
                                renamed.front().expected->key, renamed.front().actual->key);
  result.findings.push_back(std::move(finding));
  pairs.insert(pairs.end(), renamed.begin(), renamed.end());
}

void PairRenamed(Loners& loners, std::vector<EntryPair>& pairs, CheckpointResult& result) {
  if (loners.missing.empty() || loners.unexpected.empty()) return;
  const auto unwrapped = [](const std::string& key) { return Unwrapped(key, true); };
  ReportRenamed(TakePairs(loners, unwrapped, unwrapped), "renamed by a wrapper's prefix", pairs,
                result);
  const auto with = [](const std::string& prefix) {
    return [prefix](const std::string& key) { return prefix + key; };
  };
  if (const std::string added = CommonestPrefix(loners.unexpected, loners.missing);
      !added.empty()) {
    ReportRenamed(TakePairs(loners, with(added), with("")),
                  fmt::format("renamed by adding the prefix '{}'", added), pairs, result);
  }
  if (const std::string lost = CommonestPrefix(loners.missing, loners.unexpected); !lost.empty()) {
    ReportRenamed(TakePairs(loners, with(""), with(lost)),
                  fmt::format("renamed by dropping the prefix '{}'", lost), pairs, result);
  }
}

// The prefixes, each with its dot, under which the checkpoint has a pickled object's attributes.
std::set<std::string_view> ObjectPrefixes(const Checkpoint& checkpoint) {
  constexpr std::string_view kClass = "__class__";
  std::set<std::string_view> prefixes;
  for (const Entry& entry : checkpoint.entries) {
    const std::string_view key = entry.key;
    if (key.ends_with(kClass)) prefixes.insert(key.substr(0, key.size() - kClass.size()));
  }
  return prefixes;
}

void LeaveOutExcused(Entries& loners, const Checkpoint& own, const Checkpoint& other,
                     CheckpointResult& result) {
  std::set<std::string_view> objects = ObjectPrefixes(other);
  const std::set<std::string_view> own_objects = ObjectPrefixes(own);
  std::erase_if(objects, [&](std::string_view prefix) { return !own_objects.contains(prefix); });
  // A state dict has no place for a module's other tensors, but another pickled module has.
  const auto has_place = [&](std::string_view key) {
    bool found = objects.contains("");
    for (size_t dot = key.find('.'); dot != std::string_view::npos; dot = key.find('.', dot + 1)) {
      found = found || objects.contains(key.substr(0, dot + 1));
    }
    return found && own.PartOf(key) == nullptr;
  };
  std::erase_if(loners, [&](const Entry* entry) {
    if (entry->standing == Standing::kAuxiliary) {
      if (entry->tensor() != nullptr && has_place(entry->key)) return false;
      // It stands for a damaged part, which the other side has whole.
      if (const auto* unreadable = std::get_if<Unreadable>(&entry->content);
          unreadable != nullptr && unreadable->is_damaged_part &&
          other.PartOf(entry->key) != nullptr) {
        result.left_out.push_back({entry->key, unreadable->what, true});
        return true;
      }
      result.left_out.push_back({entry->key, "auxiliary, and only in one checkpoint"});
      return true;
    }
    const bool is_value = entry->literal() != nullptr && entry->standing != Standing::kSubclass;
    if (!other.tensors_only || !(is_value || entry->standing == Standing::kBookkeeping)) {
      return false;
    }
    result.left_out.push_back(
        {entry->key, is_value ? "no tensor, and the other checkpoint holds only tensors"
                              : "a trainer's record, and the other checkpoint holds only weights"});
    return true;
  });
}

// `twins` indexes the other side.
void ReportLoners(const Entries& loners, Code code, TwinIndex& twins, CheckpointResult& result) {
  KeyFinding rest{code};
  const char* state = code == Code::kKeyMissing ? "missing from ACTUAL" : "unexpected in ACTUAL";
  const char* other_side = code == Code::kKeyMissing ? "ACTUAL" : "EXPECTED";
  bool quantized = false;
  for (const Entry* entry : loners) {
    const Entries candidates =
        entry->tensor() ? twins.Candidates(entry->tensor()->values()) : Entries();
    const auto twin = std::find_if(candidates.begin(), candidates.end(), [&](const Entry* other) {
      return other->tensor()->type == entry->tensor()->type &&
             Agree(other->tensor()->values(), entry->tensor()->values(), {});
    });
    if (twin == candidates.end()) {
      rest.keys.push_back(entry->key);
      quantized |= entry->key.ends_with(".quant_map") || entry->key.ends_with(".nf4");
      continue;
    }
    const std::string cause = fmt::format("equal to '{}' in {}", (*twin)->key, other_side);
    result.findings.push_back(
        {code, {entry->key}, fmt::format("it is {}, and {}", state, cause), cause});
  }
  if (rest.keys.empty()) return;
  rest.message = fmt::format("{} {} {}: {}{}", Counted(std::ssize(rest.keys), "key"),
                             rest.keys.size() == 1 ? "is" : "are", state, QuotedFew(rest.keys),
                             quantized ? "; --dequantize reads 4-bit weights as floats" : "");
  result.findings.push_back(std::move(rest));
}

}  // namespace

std::vector<EntryPair> PairEntries(const Checkpoint& expected, const Checkpoint& actual,
                                   TwinIndex& expected_twins, CheckpointResult* reported) {
  CheckpointResult unreported;
  CheckpointResult& result = reported != nullptr ? *reported : unreported;
  Loners loners;
  for (const Entry& entry : expected.entries) loners.missing.push_back(&entry);
  for (const Entry& entry : actual.entries) loners.unexpected.push_back(&entry);
  const auto same = [](std::string_view key) { return key; };
  std::vector<EntryPair> pairs = TakePairs(loners, same, same);
  LeaveOutExcused(loners.missing, expected, actual, result);
  LeaveOutExcused(loners.unexpected, actual, expected, result);
  // A .npy file, or a tensor that was saved by itself, has no key.
  if (pairs.empty() && loners.missing.size() == 1 && loners.unexpected.size() == 1 &&
      (loners.missing.front()->key.empty() || loners.unexpected.front()->key.empty())) {
    return {{loners.missing.front(), loners.unexpected.front()}};
  }
  PairRenamed(loners, pairs, result);
  if (reported == nullptr) return pairs;
  TwinIndex actual_twins(actual);
  ReportLoners(loners.missing, Code::kKeyMissing, actual_twins, result);
  ReportLoners(loners.unexpected, Code::kKeyUnexpected, expected_twins, result);
  return pairs;
}

}  // namespace shardcheck
