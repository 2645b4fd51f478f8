#include "harness/search/layouts.h"

#include <algorithm>

#include "properties/plan/steps.h"

namespace shardcheck {
namespace {

constexpr size_t kLayoutsMax = 256;

bool HasStages(const Json& stacks) {
  return std::ranges::any_of(DecodeStacks(stacks), [](const Stack& stack) {
    return std::ranges::any_of(stack.recipes, IsPipeline);
  });
}

}  // namespace

std::variant<StageLayouts, Attempt> Layouts::Find(const Lab& lab, const Case& test_case,
                                                  const Plan& plan, bool traces) {
  static const auto stages_only =
      std::make_shared<const TracedLayout>(TracedLayout{.staged = true});
  StageLayouts layouts;
  bool any = false;
  for (const Stage& stage : plan.stages) {
    layouts.emplace_back();
    for (const Step& step : stage.steps) {
      if (step.op != Op::kShard) continue;
      std::shared_ptr<const TracedLayout>& layout = layouts.back().emplace_back();
      if (const Json& stacks = step.arguments.at("stacks"); !stacks.is_null()) {
        if (stage.world > 1 && HasStages(stacks)) layout = stages_only;
      } else if (traces) {
        Case sharded = test_case;
        sharded.world = stage.world;
        const std::string key =
            fmt::format("{} {} {}", Dump(sharded.model.params), sharded.model.dtype, stage.world);
        if (traced_.size() >= kLayoutsMax) traced_.clear();
        if (!traced_.contains(key)) {
          LayoutOrFault found = TraceLayout(lab, sharded);
          any_traced_ |= found.index() == 1 || std::get<0>(found) != nullptr;
          if (auto* fault = std::get_if<Attempt>(&found)) return std::move(*fault);
          traced_[key] = std::get<0>(found);
        }
        layout = traced_.at(key);
      }
      any |= layout != nullptr;
    }
  }
  return any ? layouts : StageLayouts();
}

bool MayNeedTracing(const Subject& subject, const Attempt& attempt) {
  if (attempt.model == nullptr || attempt.stages.size() < 2) return false;
  for (size_t stage = 1; stage < attempt.stages.size(); ++stage) {
    for (const char* name : {kShardedReport, kFilledReport}) {
      if (ChangesStructure(attempt.model->live, Sightings(attempt.stages[stage], name)))
        return true;
    }
  }
  const Verdict& verdict = attempt.verdict;
  const bool has_wrong_values = verdict.found()
                                    ? verdict.finding.code == Code::kWrongValues
                                    : verdict.outcome == Verdict::Outcome::kInconclusive;
  return has_wrong_values && !subject.compiled &&
         attempt.sharded().end != Evidence::End::kTimeout && !attempt.model->IsLarge();
}

}  // namespace shardcheck
