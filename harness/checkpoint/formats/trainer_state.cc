#include "harness/checkpoint/formats/trainer_state.h"

#include <algorithm>

#include "harness/checkpoint/formats/name_words.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/formats/state_walker.h"

namespace shardcheck {
namespace {

// An optimizer's own state dict has `state` and `param_groups`.
bool IsOptimizerKey(const std::string& key, bool in_optimizer) {
  return HasWord(key, {"optimizer", "optimizers", "optim"}) ||
         (in_optimizer && (("." + key).find(".state.") != std::string::npos ||
                           key.find("param_groups.") != std::string::npos));
}

struct StateContext {
  bool in_optimizer;
  bool in_trainer_state;
  bool in_random_state;
};

bool IsWeight(const Entry& entry, const StateContext& context) {
  if (entry.literal() != nullptr || IsOptimizerKey(entry.key, context.in_optimizer)) return false;
  const bool may_be_position = context.in_trainer_state || context.in_random_state ||
                               HasWord(entry.key, {"rng", "random", "generator"});
  const StoredTensor* tensor = entry.tensor();
  if (tensor == nullptr) {
    const auto* unreadable = std::get_if<Unreadable>(&entry.content);
    const bool is_ranks_own = unreadable != nullptr && !unreadable->refusal.empty();
    return !is_ranks_own || !may_be_position;
  }
  if (tensor->type->numeric && Info(tensor->type->dtype).mantissa_bits == 0)
    return !may_be_position;
  return !context.in_trainer_state || tensor->values().size() > 1 ||
         !HasWord(entry.key, {"lr", "lrs", "step", "steps", "epoch", "loss", "best", "scaler"});
}

}  // namespace

bool HoldsWeights(const Checkpoint& checkpoint, std::string_view name) {
  if (checkpoint.format.starts_with("np") && NamesResults(name)) return false;
  const std::deque<Entry>& entries = checkpoint.entries;
  const auto is_group = [](const Entry& entry) { return entry.key.starts_with("param_groups."); };
  const StateContext context{
      NamesOptimizer(name) || std::any_of(entries.begin(), entries.end(), is_group),
      NamesTrainerState(name), HasWord(name, {"rng", "random", "seed", "seeds", "generator"})};
  return std::any_of(entries.begin(), entries.end(),
                     [&](const Entry& entry) { return IsWeight(entry, context); });
}

bool OptimizerFileHoldsWeights(const fs::path& path) {
  const TorchFile file(OpenPart(path));
  bool holds = false;
  StateWalker(file, {}).Walk("", file.root(), [&](const StateWalker::Leaf& leaf) {
    holds = holds || (AsTensorCall(leaf.value) && !IsOptimizerKey(leaf.key, true));
  });
  return holds;
}

}  // namespace shardcheck
