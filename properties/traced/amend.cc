#include <algorithm>

#include "properties/plan/steps.h"
#include "properties/traced/relayout.h"

namespace shardcheck {
namespace {

constexpr const char* kNeedsOwnHooks =
    "PyTorch's routes cannot cut or gather plain tensors; that needs the subject's own hooks";
constexpr const char* kNeedsEveryRank =
    "one rank's state dict has only the keys of its own stage or experts";

constexpr const char* kNeedsFlatGroups =
    "the stages' parameter groups share their names in files, unless they are flattened";

bool LacksTrained(const TracedLayout& layout) {
  return std::ranges::any_of(layout.ranks, [](const auto& shares) {
    return std::ranges::none_of(shares, [](const auto& entry) { return entry.second.trainable; });
  });
}

std::optional<std::string> WhyNot(const Step& step, const TracedLayout& layout) {
  const std::string route = step.arguments.value("route", "");
  if (step.op == Op::kPrepareOptimizer || step.op == Op::kNameOptimizer) {
    if (LacksTrained(layout)) return "some rank has no parameter that is trained";
  }
  if (route == kOwn || route == "adapters") return std::nullopt;
  const bool through_files =
      step.op == Op::kSaveDcp || step.op == Op::kLoadDcp || step.arguments.value("files", false);
  const bool through_one_rank = route == "broadcast" || route == "rank0" ||
                                step.op == Op::kSaveFile || step.op == Op::kLoadFile;
  if (layout.cuts &&
      (through_files || through_one_rank || IsFullRoute(route) || step.op == Op::kLoad))
    return kNeedsOwnHooks;
  if (layout.staged && step.op == Op::kLoadOptimizer && through_files &&
      !step.arguments.at("flags").contains("flatten_optimizer_state_dict"))
    return kNeedsFlatGroups;
  if (through_one_rank || step.arguments.contains("keys")) return kNeedsEveryRank;
  if (step.arguments.value("flags", Json::object()).contains("submodule")) return kNeedsEveryRank;
  return std::nullopt;
}

void AmendStep(const TracedLayout& layout, Step& step) {
  Json& arguments = step.arguments;
  if (step.op == Op::kOutputs) arguments["optional"] = layout.staged;
  if (step.op == Op::kLoad && arguments.at("route") != kOwn) {
    arguments["staged"] = true;
    for (size_t rank = 0; layout.renames && rank < layout.ranks.size(); ++rank) {
      Json& names = arguments["renamed"][rank] = Json::object();
      for (const auto& [key, share] : layout.ranks[rank]) names[key] = share.alias;
    }
  }
  if (step.op != Op::kPrepareOptimizer || !(layout.cuts || layout.renames)) return;
  // A subject's own shard has one group, and a rank takes of it what it has.
  std::set<std::string> keys;
  for (const auto& shares : layout.ranks) {
    for (const auto& [key, share] : shares) {
      if (share.trainable) keys.insert(key);
    }
  }
  arguments["groups"][0]["params"] = keys;
}

// Values cannot be written into such shards by key. They go in before the shard, or through the
// load.
std::optional<std::string> AmendFill(const TracedLayout& layout, Steps& steps) {
  if (!layout.cuts && !layout.renames) return std::nullopt;
  const auto shard = std::ranges::find(steps, Op::kShard, &Step::op);
  if (layout.by_load &&
      std::ranges::any_of(steps.begin(), shard, [](auto& step) { return Label(step) == "load"; }))
    return "the subject's shard keeps no values";
  const auto fill = std::ranges::find(shard, steps.end(), Op::kFill, &Step::op);
  if (fill == steps.end()) return std::nullopt;
  if (layout.by_load) {
    std::ranges::replace_if(
        steps, [](auto& step) { return step.op == Op::kFill; }, Step{Op::kLoad, {{"route", kOwn}}});
    return std::nullopt;
  }
  if (std::ranges::count(steps, Op::kFill, &Step::op) > 1)
    return "plain shards can be filled only as they are made";
  steps.front().arguments["meta"] = false;
  std::rotate(shard, fill, fill + 1);
  return std::nullopt;
}

}  // namespace

std::optional<std::string> AmendPlan(const Setting& setting, const StageLayouts& layouts,
                                     Plan& plan) {
  for (size_t at = 1; at < plan.stages.size(); ++at) {
    // Each build begins the steps of one model.
    std::vector<Steps> models(1);
    for (Step& step : std::exchange(plan.stages[at].steps, {})) {
      if (step.op == Op::kBuild) models.emplace_back();
      models.back().push_back(std::move(step));
    }
    auto next = layouts[at].begin();
    for (Steps& steps : models) {
      const auto shard = std::ranges::find(steps, Op::kShard, &Step::op);
      const TracedLayout* layout = shard != steps.end() ? (next++)->get() : nullptr;
      if (layout != nullptr && layout->staged && plan.expects_refusal)
        return "a rank cannot be expected to refuse a key of which it holds nothing";
      if (layout != nullptr && layout->staged && plan.keeps_files &&
          kWithOptimizer.IsOn(setting.test_case))
        return kNeedsFlatGroups;
      for (Step& step : layout != nullptr ? std::span(shard, steps.end()) : std::span<Step>()) {
        if (auto reason = WhyNot(step, *layout)) return reason;
        AmendStep(*layout, step);
      }
      if (auto reason =
              layout != nullptr && setting.values ? AmendFill(*layout, steps) : std::nullopt)
        return reason;
      Append(plan.stages[at].steps, steps);
    }
  }
  return std::nullopt;
}

}  // namespace shardcheck
