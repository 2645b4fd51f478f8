#include "properties/rules.h"

#include <algorithm>

namespace shardcheck {
namespace {

Names RecipesUsed(const Case& test_case) {
  Names recipes;
  for (const Stack& stack : test_case.stacks) {
    for (const std::string& recipe : stack.recipes) {
      if (!Contains(recipes, recipe)) recipes.push_back(recipe);
    }
  }
  return recipes;
}

template <typename Predicate>
bool AnyParameter(const Inventory& model, Predicate predicate) {
  const std::vector<const Holding*> parameters = model.Parameters();
  return std::any_of(parameters.begin(), parameters.end(), [&](const Holding* parameter) {
    return predicate(*parameter, *parameters[0]);
  });
}

bool HasMixedDTypes(const Inventory& model) {
  return AnyParameter(model, [](const Holding& parameter, const Holding& first) {
    return parameter.dtype != first.dtype || Info(parameter.dtype).family < Family::kFloat;
  });
}

std::optional<std::string> RecipeRule(const Inventory& model, const Names& recipes) {
  if (Contains(recipes, "fsdp2")) {
    if (AnyParameter(model, [](const Holding& p, const Holding&) { return p.shape.empty(); })) {
      return "FSDP2 does not shard 0-d parameters";
    }
    if (AnyParameter(model, [](const Holding& p, const Holding&) { return !p.contiguous; })) {
      return "FSDP2 does not shard non-contiguous parameters";
    }
    if (model.root_is_container && model.has_ties) {
      return "FSDP2 cannot make one unit of a ModuleList or ModuleDict with tied members";
    }
  }
  if (std::any_of(recipes.begin(), recipes.end(), IsFsdp1)) {
    if (HasMixedDTypes(model)) return "FSDP1 flattens only parameters of one floating-point dtype";
    if (AnyParameter(model, [](const Holding& p, const Holding&) { return p.shape.empty(); })) {
      return "FSDP1 does not shard 0-d parameters";
    }
  }
  if (Contains(recipes, "fsdp1")) {
    if (AnyParameter(
            model, [](const Holding& p, const Holding& q) { return p.trainable != q.trainable; })) {
      return "FSDP1 mixes frozen and trained parameters only with use_orig_params";
    }
    if (Contains(recipes, "compile")) return "torch.compile needs FSDP1's use_orig_params";
  }
  if (Contains(recipes, "ddp") &&
      !AnyParameter(model, [](const Holding& p, const Holding&) { return p.trainable; })) {
    return "DDP needs a parameter that is trained";
  }
  return std::nullopt;
}

bool HasOtherShapes(const Setting& setting) {
  const std::vector<Holding>& saved = setting.saved.state.holdings();
  return saved.size() != setting.model.state.holdings().size() ||
         std::any_of(saved.begin(), saved.end(), [&](const Holding& entry) {
           const Holding* held = setting.model.state.Find(entry.key);
           return held == nullptr || held->shape != entry.shape;
         });
}

}  // namespace

std::optional<std::string> ExcludingRule(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const Names recipes = RecipesUsed(test_case);
  if (auto rule = RecipeRule(setting.model, recipes)) return rule;
  if (test_case.route != kOwn && test_case.route != "state_dict" && HasOtherShapes(setting)) {
    const bool has_dtensors_only =
        test_case.shard != kOwn && std::none_of(recipes.begin(), recipes.end(), IsFsdp1);
    if (test_case.route != "sharded" || !has_dtensors_only) {
      return "set_model_state_dict cuts a full tensor to the model's size before any hook sees it";
    }
  }
  return std::nullopt;
}

Names NeededCapabilities(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Names needed = RecipesUsed(test_case);
  const bool fsdp1 = std::any_of(needed.begin(), needed.end(), IsFsdp1);
  if (Contains(needed, "fsdp2") && HasMixedDTypes(setting.model))
    needed.emplace_back("fsdp2_mixed_dtypes");
  if (test_case.route == "broadcast") needed.emplace_back("broadcast");
  if (fsdp1 && test_case.route == "sharded") needed.emplace_back("fsdp1_sharded");
  if (fsdp1 && test_case.property == "names") needed.emplace_back("fsdp1_optimizer");
  return needed;
}

}  // namespace shardcheck
