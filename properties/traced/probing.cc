#include "properties/traced/probing.h"

#include <algorithm>

#include "harness/judge/endings.h"
#include "harness/judge/maps/conservation.h"
#include "harness/judge/wording.h"

namespace shardcheck {
namespace {

Spread SpreadOfMap(const TraceMap& map) {
  Spread spread;
  for (int source = 0; source < std::ssize(map.sources); ++source) {
    std::vector<int64_t> counts(map.world);
    map.ForEachPatchOf(source, [&](const MappedTensor& tensor, const Patch& patch) {
      counts[tensor.rank] += patch.where.size();
    });
    const auto [least, most] = std::ranges::minmax(counts);
    spread.split |= map.world > 1 && most > 0 && least < map.sources[source].size();
    spread.uneven |= least != most;
  }
  for (const MappedTensor& tensor : map.tensors) {
    for (const int source : tensor.depends_on)
      spread.split |= map.world > 1 && map.sources[source].rest_is_used &&
                      tensor.size() < map.sources[source].size();
  }
  return spread;
}

}  // namespace

State JoinPasses(const std::vector<State>& states) {
  State joined;
  for (size_t pass = 0; pass < states.size(); ++pass) {
    const std::string prefix = fmt::format("{}/", pass);
    for (const auto& [key, tensor, same_as] : states[pass])
      joined.push_back({prefix + key, tensor, same_as.empty() ? "" : prefix + same_as});
  }
  return SpoolState(std::move(joined));
}

Step PassStep(size_t pass) { return {Op::kPreparePass, {{"number", pass}}}; }

std::string PassReport(size_t pass) { return fmt::format("pass {}", pass); }

RankReports ReportsOf(const Evidence& evidence, const std::string& name) {
  RankReports reports;
  for (const RankRecord& record : evidence.ranks) reports.push_back(record.reports.at(name));
  return reports;
}

Attempt Probed::ToAttempt(Traced traced) const {
  Attempt attempt = {.stages = {{.ranks = {{.ending = Ending::kFinished}}}, evidence},
                     .map = map,
                     .traced = traced};
  attempt.plan.stages = {{kReferenceStage, kSingleDevice}, stage};
  attempt.plan.source = source;
  if (map != nullptr) attempt.spread = SpreadOfMap(*map);
  return attempt;
}

Probed TraceOnRanks(const Lab& lab, const Report& state, uint64_t seed, const Probing& probing,
                    bool fresh) {
  Probed probed;
  const auto probe =
      [&](const std::vector<State>& states) -> std::optional<std::vector<RankReports>> {
    const bool is_first = probed.evidence.ranks.empty();
    Stage stage = {kRanksStage, probing.world, probing.prelude};
    int64_t later_begin = 0;
    for (size_t pass = 0; pass < states.size(); ++pass) {
      stage.steps.push_back(PassStep(pass));
      Append(stage.steps, probing.each);
      stage.steps.back().arguments["name"] = PassReport(pass);
      if (!is_first || pass > 0) continue;
      Append(stage.steps, probing.after_first);
      later_begin = std::ssize(stage.steps);
    }
    const int64_t later_end = std::ssize(stage.steps);
    if (is_first) Append(stage.steps, probing.after_last);
    State source = JoinPasses(states);
    Evidence evidence = lab.Perform(stage, source, fresh && is_first);
    std::optional<std::vector<RankReports>> passes;
    if (evidence.end == Evidence::End::kFinished) {
      passes.emplace();
      for (size_t pass = 0; pass < states.size(); ++pass)
        passes->push_back(ReportsOf(evidence, PassReport(pass)));
    }
    if (passes && !is_first) return passes;
    probed.failed_late =
        !passes && std::ranges::all_of(evidence.ranks, [&](const RankRecord& record) {
          return record.ending == Ending::kFinished ||
                 (record.steps_begun > later_begin && record.steps_begun <= later_end);
        });
    probed.stage = std::move(stage);
    probed.source = std::move(source);
    probed.evidence = std::move(evidence);
    return passes;
  };
  std::variant<TraceMap, NoMap> result = Trace(state, seed, probe, probing.depth);
  if (auto* map = std::get_if<TraceMap>(&result)) {
    probed.map = std::make_shared<const TraceMap>(std::move(*map));
  } else {
    probed.failure = std::get<NoMap>(result);
  }
  return probed;
}

Verdict JudgeNoMap(const Probed& probed) {
  using enum Verdict::Outcome;
  if (probed.failure.why != NoMap::Why::kProbeFailed) {
    return Verdict::Of(probed.failure.why == NoMap::Why::kUnreadable ? kInconclusive : kMisdeclared,
                       probed.failure.problem);
  }
  Verdict verdict = JudgeEnding(probed.evidence);
  if (!probed.failed_late || !verdict.found()) return verdict;
  return Verdict::Of(kInconclusive,
                     "the first load passed, but one with traced values into a new destination "
                     "did not: " +
                         Explain(verdict.finding).message);
}

bool IsPaddedNearby(const Lab& lab, const Case& test_case, const std::string& key,
                    const std::function<Probing(const Case&, const Inventory&)>& probing_of) {
  for (const auto& [name, space, invariant] : lab.subject.params) {
    const int64_t at = space.IndexOf(test_case.model.params.value(name, Json())).value_or(0);
    for (const int64_t index : {at - 1, at + 1}) {
      if (index < 0 || index >= space.size()) continue;
      Case nearby = test_case;
      nearby.model.params[name] = nearby.saved.params[name] = space.At(index);
      const std::shared_ptr<const Inventory> model = lab.admit(nearby);
      if (model == nullptr) continue;
      const Probed probed =
          TraceOnRanks(lab, model->state, nearby.data_seed, probing_of(nearby, *model));
      if (probed.map != nullptr && HasPadding(*probed.map, key)) return true;
    }
  }
  return false;
}

}  // namespace shardcheck
