#include "properties/traced/mend.h"

#include <algorithm>

#include "harness/core/base/clock.h"
#include "harness/core/base/text.h"
#include "harness/trace/key_names.h"
#include "harness/trace/mistakes.h"
#include "properties/plan/steps.h"
#include "properties/traced/destination.h"

namespace shardcheck {
namespace {

constexpr size_t kMendsPerRequest = 96;
constexpr Seconds kMendingMax{30};

class Mender {
 public:
  Mender(const Lab& lab, const TraceMap& map, const State& sent, const Plan& plan,
         const OutputJudge& agrees)
      : lab_(lab), map_(map), plan_(plan), agrees_(agrees) {
    for (const SourceTensor& source : map.sources) {
      const auto found = std::ranges::find(sent, source.key, &NamedTensor::key);
      values_.push_back(found != sent.end() ? &found->tensor : nullptr);
    }
  }

  std::string Run() {
    Stage stage = plan_.stages.back();
    stage.steps.push_back(ObserveDestinationStep("held"));
    const Evidence evidence = lab_.Perform(stage, plan_.source);
    if (evidence.end != Evidence::End::kFinished) return "";
    held_ = ReportsOf(evidence, "held");
    const Clock::time_point start = Clock::now();
    ForEachMend(map_, [&](const Mend& mend) {
      Queue(mend);
      if (sentences_.size() == kMendsPerRequest) TryQueued();
      return found_.empty() && Since(start) < kMendingMax;
    });
    if (found_.empty()) TryQueued();
    return found_;
  }

 private:
  void Queue(const Mend& mend) {
    State changed;
    Names keys;
    for (const auto& [at, origins] : mend.origins) {
      const MappedTensor& tensor = map_.tensors[at];
      const Holding* held = held_[tensor.rank].Find(tensor.held.key);
      if (held == nullptr || !held->local || held->local->size() != std::ssize(origins)) return;
      Tensor values = *held->local;
      const std::vector<Whence> before = tensor.Origins();
      for (int64_t i = 0; i < values.size(); ++i) {
        if (origins[i] == before[i]) continue;
        if (origins[i].source < 0 || values_[origins[i].source] == nullptr) return;
        values.Set(i, values_[origins[i].source]->At(origins[i].index));
      }
      changed.push_back(
          {fmt::format("mend {}/{}/{}", sentences_.size(), tensor.rank, held->key), values, ""});
      keys.push_back(held->key);
    }
    queued_.insert(queued_.end(), changed.begin(), changed.end());
    sentences_.push_back(fmt::format("the outputs agree with this change to {}:\n{}",
                                     QuotedFew(PatternsOf(keys)), mend.change));
  }

  void TryQueued() {
    if (sentences_.empty()) return;
    Stage stage = plan_.stages.back();
    for (size_t i = 0; i < sentences_.size(); ++i) {
      const std::string name = fmt::format("mend {}", i);
      Append(stage.steps,
             {{Op::kPrepareMend, {{"prefix", name}}}, ReportStep(Op::kDestinationOutputs, name)});
    }
    queued_.insert(queued_.end(), plan_.source.begin(), plan_.source.end());
    const Evidence evidence = lab_.Perform(stage, std::exchange(queued_, {}));
    for (size_t i = 0; i < sentences_.size() && found_.empty(); ++i) {
      if (evidence.end == Evidence::End::kFinished && agrees_(evidence, fmt::format("mend {}", i)))
        found_ = sentences_[i];
    }
    sentences_.clear();
  }

  const Lab& lab_;
  const TraceMap& map_;
  const Plan& plan_;
  const OutputJudge& agrees_;
  // Of each source. Null where the source keeps its own.
  std::vector<const Tensor*> values_;
  RankReports held_;
  State queued_;
  Names sentences_;
  std::string found_;
};

}  // namespace

std::string FindMend(const Lab& lab, const TraceMap& map, const State& sent, const Plan& plan,
                     const OutputJudge& agrees) {
  return Mender(lab, map, sent, plan, agrees).Run();
}

}  // namespace shardcheck
