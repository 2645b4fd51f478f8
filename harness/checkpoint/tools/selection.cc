#include "harness/checkpoint/tools/selection.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

void KeepUnder(std::string prefix, Checkpoint& checkpoint) {
  if (!prefix.ends_with('.')) prefix += '.';
  const auto is_under = [&](const Entry& entry) { return entry.key.starts_with(prefix); };
  if (std::none_of(checkpoint.entries.begin(), checkpoint.entries.end(), is_under)) {
    std::set<std::string> tops;
    for (const Entry& entry : checkpoint.entries) {
      if (entry.tensor() != nullptr) tops.insert(entry.key.substr(0, entry.key.find('.')));
    }
    throw BadFile(checkpoint.path,
                  fmt::format("no key starts with '{}'; its tensors' keys start with {}", prefix,
                              tops.empty() ? "nothing" : QuotedFew({tops.begin(), tops.end()})));
  }
  std::erase_if(checkpoint.entries, std::not_fn(is_under));
  for (Entry& entry : checkpoint.entries) entry.key.erase(0, prefix.size());
  checkpoint.foreign_files.clear();
  if (const Part* part = checkpoint.PartOf(prefix)) checkpoint.home = part->home;
  std::erase_if(checkpoint.parts,
                [&](const Part& part) { return !part.prefix.starts_with(prefix); });
  for (Part& part : checkpoint.parts) part.prefix.erase(0, prefix.size());
}

void RequireDistinctKeys(const Checkpoint& checkpoint, std::string_view how) {
  std::unordered_set<std::string_view> keys;
  for (const Entry& entry : checkpoint.entries) {
    if (keys.insert(entry.key).second) continue;
    throw BadFile(checkpoint.path, fmt::format("{}, two keys would be '{}'", how, entry.key));
  }
}

bool SameStorage(const StoredTensor& a, const StoredTensor& b) {
  const auto same_chunks = [](const TensorSource& x, const TensorSource& y) {
    return std::equal(x.chunks().begin(), x.chunks().end(), y.chunks().begin(), y.chunks().end(),
                      [](const Chunk& p, const Chunk& q) {
                        return p.bytes == q.bytes && p.offset_bytes == q.offset_bytes &&
                               p.extents == q.extents;
                      });
  };
  return a.type == b.type && a.shape() == b.shape() &&
         std::equal(a.copies.begin(), a.copies.end(), b.copies.begin(), b.copies.end(),
                    same_chunks);
}

}  // namespace

Checkpoint OpenSelected(const std::string& argument, const ReadOptions& options) {
  // A file's own name may have "::" in it.
  std::error_code error;
  const size_t split = fs::exists(argument, error) ? std::string::npos : argument.rfind("::");
  Checkpoint checkpoint = OpenCheckpoint(argument.substr(0, split), options);
  if (split != std::string::npos && split + 2 < argument.size()) {
    KeepUnder(argument.substr(split + 2), checkpoint);
  }
  return checkpoint;
}

void RenameKeys(const std::vector<std::string>& rules, Checkpoint& checkpoint) {
  for (const std::string& rule : rules) {
    const size_t equals = rule.find('=');
    if (equals == std::string::npos || equals == 0) {
      throw BadInput(fmt::format("the rename rule '{}' is not OLD=NEW", rule));
    }
    const size_t anchor = rule.starts_with('^') ? 1 : 0;
    const std::string old = rule.substr(anchor, equals - anchor);
    bool used = false;
    for (Entry& entry : checkpoint.entries) {
      const size_t at = entry.key.find(old);
      if (at == std::string::npos || (anchor > 0 && at > 0)) continue;
      entry.key.replace(at, old.size(), rule, equals + 1);
      used = true;
    }
    if (!used) checkpoint.notes.push_back(fmt::format("the rule '{}' renames no key", rule));
  }
  if (!rules.empty()) RequireDistinctKeys(checkpoint, "after --rename");
}

void FilterKeys(const KeyFilter& filter, Checkpoint& checkpoint) {
  const auto is_dropped = [&](const std::string& key) {
    return (!filter.include.empty() && !MatchesAny(filter.include, key)) ||
           MatchesAny(filter.exclude, key);
  };
  std::erase_if(checkpoint.foreign_files, [&](const auto& file) { return is_dropped(file.first); });
  std::erase_if(checkpoint.entries, [&](const Entry& entry) {
    return is_dropped(entry.key) || (filter.tensors_only && entry.literal() != nullptr &&
                                     entry.standing != Standing::kSubclass);
  });
}

std::string Unwrapped(std::string_view key, bool with_module) {
  std::vector<std::string> parts = Split(key, '.');
  const auto is_wrapper = [&](const std::string& part) {
    return part == "_orig_mod" || part == "_checkpoint_wrapped_module" ||
           part == "_fsdp_wrapped_module" || part == "_fpw_module" || part == "_forward_module" ||
           (with_module && part == "module");
  };
  parts.erase(std::remove_if(parts.begin(), parts.end() - 1, is_wrapper), parts.end() - 1);
  return Join(parts, ".");
}

void UnwrapKeys(Checkpoint& checkpoint) {
  std::string example;
  for (Entry& entry : checkpoint.entries) {
    std::string key = Unwrapped(entry.key, false);
    if (key != entry.key && example.empty())
      example = fmt::format("'{}' is now '{}'", entry.key, key);
    entry.key = std::move(key);
  }
  if (example.empty()) return;
  RequireDistinctKeys(checkpoint, "without the wrappers' names (see --keep-wrappers)");
  checkpoint.notes.push_back("the wrappers' names were taken out of its keys: " + example);
}

void RequireRanksFit(const Checkpoint& checkpoint) {
  for (const Entry& entry : checkpoint.entries) {
    const auto* unreadable = std::get_if<Unreadable>(&entry.content);
    if (unreadable != nullptr && !unreadable->refusal.empty()) throw BadInput(unreadable->refusal);
  }
}

void RequireIntact(const Checkpoint& checkpoint) {
  RequireRanksFit(checkpoint);
  for (const Entry& entry : checkpoint.entries) {
    if (const auto* damaged = std::get_if<DamagedTensor>(&entry.content)) {
      throw BadFile(checkpoint.path, fmt::format("'{}': {}", entry.key, damaged->problem));
    }
  }
}

std::vector<size_t> FindTies(const Checkpoint& checkpoint) {
  std::vector<size_t> ties;
  std::map<std::tuple<const ByteSource*, int64_t, std::vector<Extent>>, size_t> first_at;
  for (const Entry& entry : checkpoint.entries) {
    ties.push_back(ties.size());
    if (entry.tensor() == nullptr || entry.tensor()->values().size() == 0) continue;
    const Chunk& chunk = entry.tensor()->values().chunks().front();
    const size_t first =
        first_at.try_emplace({chunk.bytes.get(), chunk.offset_bytes, chunk.extents}, ties.back())
            .first->second;
    if (SameStorage(*checkpoint.entries[first].tensor(), *entry.tensor())) ties.back() = first;
  }
  return ties;
}

}  // namespace shardcheck
