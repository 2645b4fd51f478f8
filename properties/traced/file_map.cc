#include "properties/traced/file_map.h"

#include <algorithm>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/core/base/text.h"
#include "harness/judge/maps/conservation.h"
#include "harness/judge/maps/regularity.h"
#include "harness/trace/key_names.h"
#include "properties/plan/saved_files.h"
#include "properties/traced/probing.h"

namespace shardcheck {
namespace {

// Nothing if they hold something that may be weights, and cannot be read as one whole.
std::optional<Report> ReadFiles(const fs::path& folder) {
  try {
    const Checkpoint checkpoint = OpenCheckpoint(folder / kFilesName, {});
    if (checkpoint.format == "rank-files" || !checkpoint.foreign_files.empty()) return std::nullopt;
    std::vector<Holding> holdings;
    for (const Entry& entry : checkpoint.entries) {
      if (entry.tensor() == nullptr && entry.literal() == nullptr) return std::nullopt;
      if (entry.tensor() == nullptr) continue;
      const Tensor values = entry.tensor()->values().Stream();
      holdings.push_back(
          HoldWhole(entry.key, {values.dtype(), values.shape(), values.Block(0, values.size())}));
    }
    return Report(std::move(holdings));
  } catch (const BadInput&) {
    return std::nullopt;
  }
}

// The order of a list's items says nothing of their names.
bool HasLists(const TraceMap& map) {
  return std::ranges::any_of(map.tensors, [](const MappedTensor& tensor) {
    return !tensor.Sources().empty() && KeyPattern(tensor.held.key).parts.back().empty();
  });
}

}  // namespace

void TraceOwnFiles(const Lab& lab, const Case& test_case, Attempt& attempt) {
  if (!attempt.verdict.has_foreign_keys || attempt.model->IsLarge()) return;
  Stage saving = attempt.plan.stages[1];
  saving.steps.erase(std::ranges::find(saving.steps, Op::kSaveOwnFiles, &Step::op) + 1,
                     saving.steps.end());
  Probed probed;
  const auto probe =
      [&](const std::vector<State>& states) -> std::optional<std::vector<RankReports>> {
    std::vector<RankReports> passes;
    for (const State& state : states) {
      const fs::path folder = lab.executor.CaseFolder().value();
      probed = {.stage = saving, .source = state, .evidence = lab.Perform(saving, state)};
      std::optional<Report> files =
          probed.evidence.end == Evidence::End::kFinished ? ReadFiles(folder) : std::nullopt;
      if (!files) return std::nullopt;
      passes.push_back({*std::move(files)});
    }
    return passes;
  };
  auto result = Trace(attempt.model->live, test_case.data_seed, probe, Depth::kCopies);
  auto* map = std::get_if<TraceMap>(&result);
  if (map == nullptr || map->AnyComputed()) return;
  Names spared = attempt.model->FrozenKeys();
  for (const SourceTensor& source : map->sources) {
    const Holding* live = attempt.model->live.Find(source.key);
    const bool is_meant = lab.subject.writes.empty() || MatchesAny(lab.subject.writes, source.key);
    // A number may have been written as text.
    if (!is_meant || live->role == Role::kBuffer || source.size() == 1 ||
        MatchesAny(lab.subject.ignore, source.key))
      spared.push_back(source.key);
  }
  std::optional<Finding> finding = FindLost(*map, spared);
  if (!finding && !HasLists(*map)) finding = FindIrregularity(*map);
  if (!finding) {
    attempt.verdict.notes.insert(
        "a trace found the model conserved in the saved files, under other keys");
    return;
  }
  finding->step = "save";
  finding->ranks.clear();
  probed.map = std::make_shared<const TraceMap>(std::move(*map));
  Attempt faulted = probed.ToAttempt(Traced::kFiles);
  faulted.verdict = Verdict::Of(*finding);
  faulted.model = attempt.model;
  faulted.spread = attempt.spread;
  attempt = std::move(faulted);
}

}  // namespace shardcheck
