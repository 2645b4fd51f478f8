// sync: a trainer's weights go to an engine, change, and go again. After each sync the engine
// equals a cold load of the trainer's weights.

#include <algorithm>
#include <array>
#include <deque>

#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/judge/endings.h"
#include "harness/judge/maps/changes.h"
#include "harness/judge/wording.h"
#include "harness/trace/key_names.h"
#include "harness/trace/passes.h"
#include "properties/plan/steps.h"
#include "properties/property.h"
#include "properties/traced/destination.h"

namespace shardcheck {
namespace {

// The engine starts from checkpoint 0, and these are the trainer's weights at each sync. The last
// sync follows no update, which shows one that changes the trainer or alternates between buffers.
constexpr std::array<size_t, 3> kWeightsAtSync = {1, 2, 2};
constexpr size_t kCheckpointCount = 3;

bool FollowsUpdate(size_t sync) {
  return sync == 0 || kWeightsAtSync.at(sync) != kWeightsAtSync.at(sync - 1);
}

std::string SyncReport(size_t sync) { return fmt::format("sync {}", sync); }

bool IsTrained(const Subject& subject, const Inventory& model, const SourceTensor& source) {
  const auto is_trained = [&](const std::string& key) {
    if (!subject.trained.empty()) return MatchesAny(subject.trained, key);
    const Holding* live = model.live.Find(key);
    return live == nullptr ? Info(source.dtype).family >= Family::kFloat
                           : live->role == Role::kParameter && live->trainable;
  };
  return is_trained(source.key) || std::ranges::any_of(source.tied, is_trained);
}

// The keys that have the same values in every checkpoint.
Names UntrainedKeys(const Subject& subject, const Inventory& model) {
  Names keys;
  for (const SourceTensor& source : SourcesOf(model.state)) {
    if (IsTrained(subject, model, source)) continue;
    keys.push_back(source.key);
    keys.insert(keys.end(), source.tied.begin(), source.tied.end());
  }
  return keys;
}

State MakeCheckpoints(const Inventory& model, const Names& untrained, uint64_t seed) {
  std::deque<Coder> coders;
  std::vector<State> states;
  for (size_t i = 0; i < kCheckpointCount; ++i) {
    states.push_back(
        coders.emplace_back(SourcesOf(model.state), MixSeed(seed, PassReport(i))).Fresh());
    std::erase_if(states.back(), [&](const NamedTensor& entry) {
      return i > 0 && Contains(untrained, entry.key);
    });
  }
  return JoinPasses(states);
}

// The cold loads come first. The last of them makes the engine that the syncs go to.
Stage SyncStage(const Subject& subject, const Probing& probing, const Names& untrained) {
  Stage stage = {kRanksStage, probing.world, probing.prelude};
  for (size_t number = kCheckpointCount; number-- > 0;) {
    stage.steps.push_back(PassStep(number));
    Append(stage.steps, probing.each);
    stage.steps.back().arguments["name"] = PassReport(number);
  }
  stage.steps.push_back(
      {Op::kTrainer, {{"own_update", subject.Has("update")}, {"untrained", untrained}}});
  for (size_t sync = 0; sync < kWeightsAtSync.size(); ++sync) {
    stage.steps.push_back(PassStep(kWeightsAtSync.at(sync)));
    if (FollowsUpdate(sync)) stage.steps.push_back({Op::kUpdateTrainer});
    Append(stage.steps, {{Op::kSync}, ObserveDestinationStep(SyncReport(sync))});
  }
  return stage;
}

Verdict JudgeUnfinished(const Subject& subject, const Evidence& evidence) {
  Verdict verdict = JudgeEnding(evidence);
  if (!verdict.found() || verdict.finding.code != Code::kRaised ||
      verdict.finding.step != "update" || subject.Has("update"))
    return verdict;
  return Verdict::Of(
      Verdict::Outcome::kMisdeclared,
      fmt::format("new weights could not be put into the trainer ({}); give update=, "
                  "a function of (trainer, state, ctx)",
                  Explain(verdict.finding).message));
}

Verdict JudgeSyncs(const Lab& lab, const TraceMap& map, const Evidence& evidence) {
  std::vector<RankReports> cold;
  for (size_t number = 0; number < kCheckpointCount; ++number)
    cold.push_back(ReportsOf(evidence, PassReport(number)));
  for (size_t sync = 0; sync < kWeightsAtSync.size(); ++sync) {
    const auto now = cold.begin() + static_cast<int64_t>(kWeightsAtSync.at(sync));
    std::optional<Finding> finding = CompareSync(map, *now, ReportsOf(evidence, SyncReport(sync)),
                                                 {cold.begin(), now}, lab.rules);
    if (!finding) continue;
    auto& fault = std::get<MapFault>(finding->details.front());
    fault.syncs = static_cast<int>(sync) + 1;
    fault.updated = FollowsUpdate(sync);
    return Verdict::Of(*std::move(finding));
  }
  if (CompareLoads(map, cold[1], cold[2], Code::kStaleAfterSync)) return {};
  return Verdict::Of(
      Verdict::Outcome::kNotRun,
      "no weight that the trainer changes reaches the engine; name some in trained=");
}

Attempt CheckSync(const Lab& lab, const Case& test_case) {
  const std::shared_ptr<const Inventory> model = lab.admit(test_case);
  const Probing probing = ProbingOfMapping(lab.subject, test_case, *model);
  const Names untrained = UntrainedKeys(lab.subject, *model);
  // The map tells the elements that a sync owes from padding and scratch space.
  Probed probed = TraceOnRanks(lab, model->state, test_case.data_seed, probing, lab.fresh);
  Verdict verdict;
  if (probed.map == nullptr) {
    verdict = JudgeNoMap(probed);
  } else {
    probed.stage = SyncStage(lab.subject, probing, untrained);
    probed.source = MakeCheckpoints(*model, untrained, test_case.data_seed);
    probed.evidence = lab.Perform(probed.stage, probed.source);
    verdict = probed.evidence.end == Evidence::End::kFinished
                  ? JudgeSyncs(lab, *probed.map, probed.evidence)
                  : JudgeUnfinished(lab.subject, probed.evidence);
  }
  verdict.idle_globs.emplace();
  for (const std::string& glob : lab.subject.trained) {
    const auto matches = [&](const Holding& entry) { return MatchesAny({glob}, entry.key); };
    if (std::ranges::none_of(model->state.holdings(), matches))
      verdict.idle_globs->insert(
          fmt::format("'{}' in trained matches no key of the checkpoint", glob));
  }
  if (verdict.agrees() && lab.subject.trained.empty() && !untrained.empty()) {
    verdict.notes.insert(
        fmt::format("{} did not change between syncs; if training changes them, give trained=",
                    QuotedFew(PatternsOf(untrained))));
  }
  Attempt attempt = probed.ToAttempt(Traced::kMapping);
  attempt.model = model;
  attempt.verdict = std::move(verdict);
  return attempt;
}

}  // namespace

Property SyncProperty() {
  return {.name = "sync",
          .needs = "a mapping with trainer= and sync=",
          .builds_on = {"mapping"},
          .options = [](const Subject&, const std::vector<int>&) { return PropertyOptions(); },
          .check_mapping = CheckSync,
          .routes =
              [](const Subject& subject) { return subject.Has("sync") ? subject.loads : Names(); }};
}

}  // namespace shardcheck
