#include "properties/plan/saved_files.h"

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

// The prefix under which most of the model's keys are found. A subject's files may use any.
std::string ModelPrefix(const Checkpoint& checkpoint, const Report& expected) {
  std::map<std::string, int> votes;
  for (const Entry& entry : checkpoint.entries) {
    for (size_t start = 0; start != std::string::npos;) {
      if (expected.Find(entry.key.substr(start)) != nullptr) ++votes[entry.key.substr(0, start)];
      start = entry.key.find('.', start);
      start += start == std::string::npos ? 0 : 1;
    }
  }
  const auto most = std::max_element(
      votes.begin(), votes.end(), [](const auto& a, const auto& b) { return a.second < b.second; });
  return most == votes.end() ? "" : most->first;
}

// Whether each rank has a file of its own, with tensors that are not of the model's shapes.
bool HoldsPieces(const Checkpoint& checkpoint, const Report& expected) {
  if (checkpoint.format != "rank-files") return false;
  const std::string prefix = ModelPrefix(checkpoint, expected);
  return std::ranges::any_of(checkpoint.entries, [&](const Entry& entry) {
    if (entry.tensor() == nullptr || !entry.key.starts_with(prefix)) return false;
    const Holding* want = expected.Find(entry.key.substr(prefix.size()));
    return want != nullptr && want->shape != entry.tensor()->values().shape();
  });
}

Verdict DamagedFiles(const std::string& key, const std::string& problem) {
  return Verdict::Of({.code = Code::kFilesDamaged,
                      .keys = key.empty() ? Names() : Names{key},
                      .details = {BadShards{key, problem}}});
}

Verdict Unread(const std::string& why) {
  Verdict verdict;
  verdict.notes.insert("the saved files were checked only by loading them: " + why);
  return verdict;
}

Verdict JudgeCheckpoint(const Check& check, const Report& saved, const Grounds& grounds,
                        const Checkpoint& checkpoint, bool own) {
  const std::string prefix = own ? ModelPrefix(checkpoint, saved) : "model.";
  std::vector<Holding> read;
  for (const Entry& entry : checkpoint.entries) {
    if (!entry.key.starts_with(prefix)) continue;
    const std::string key = entry.key.substr(prefix.size());
    if (MatchesAny(grounds.setting.subject.ignore, key)) continue;
    const Holding* want = saved.Find(key);
    if (const auto* damaged = std::get_if<DamagedTensor>(&entry.content)) {
      return DamagedFiles(key, damaged->problem);
    }
    // Formats spread what is no tensor over several entries, and a subject's files may hold more.
    if (entry.tensor() == nullptr || key.find("_extra_state") != std::string::npos ||
        (own && want == nullptr))
      continue;
    Tensor values = entry.tensor()->values().Stream();
    // Some stacks store master weights, or round a buffer as they compute with it.
    if (want != nullptr && (own || grounds.narrowed.contains(key)))
      values = Cast(values, want->dtype);
    read.push_back(HoldWhole(key, std::move(values)));
  }
  const Report actual(std::move(read));
  const Names& meant = grounds.setting.subject.writes;
  const bool has_others = own && std::ranges::count_if(checkpoint.entries, &Entry::tensor) >
                                     std::ssize(actual.holdings());
  if (own && actual.holdings().empty()) {
    Verdict verdict = Unread("they have none of the model's keys");
    verdict.has_foreign_keys = has_others;
    return verdict;
  }
  std::vector<Holding> wanted;
  Names absent;
  for (const Holding& want : saved.holdings()) {
    if (want.role == Role::kObject || (!meant.empty() && !MatchesAny(meant, want.key))) continue;
    // A subject's files may leave out a tied or a frozen tensor. Loading them shows if that is
    // wrong.
    if (own && actual.Find(want.key) == nullptr) {
      absent.push_back(want.key);
    } else {
      wanted.push_back(want);
    }
  }
  const Report expected(std::move(wanted));
  Verdict verdict = JudgeTensors({.report = expected,
                                  .tolerances = grounds.tolerances,
                                  .step = check.step,
                                  .what = check.what},
                                 {{kInFiles, &actual}});
  if (!absent.empty()) {
    verdict.has_foreign_keys = has_others;
    verdict.notes.insert(fmt::format(
        "the saved files do not have {} under the model's keys, so only loading them checked that",
        QuotedFew(absent)));
  }
  return verdict;
}

}  // namespace

Verdict JudgeSavedFiles(const Check& check, const Report& saved, const Grounds& grounds) {
  const bool own = grounds.setting.Uses("write");
  try {
    Checkpoint checkpoint = OpenCheckpoint(grounds.folder / kFilesName, {});
    if (own && HoldsPieces(checkpoint, saved))
      return Unread("each rank's file has a piece that does not say where it belongs");
    // A further model may be an EMA, or one rank's shards, under the model's own keys.
    std::erase_if(checkpoint.entries,
                  [&](const Entry& entry) { return checkpoint.PartOf(entry.key) != nullptr; });
    return JudgeCheckpoint(check, saved, grounds, checkpoint, own);
  } catch (const BadInput& error) {
    std::string text = error.what();
    const std::string folder = grounds.folder.string() + "/";
    for (size_t at = 0; (at = text.find(folder)) != std::string::npos;)
      text.erase(at, folder.size());
    return own ? Unread(text) : DamagedFiles("", text);
  }
}

}  // namespace shardcheck
