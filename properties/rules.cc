#include "properties/rules.h"

#include <algorithm>

#include "properties/plan/steps.h"
#include "properties/plan/training.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

// The first parameter for which `predicate(parameter, first parameter)` holds, or null.
template <typename Predicate>
const Holding* FindParameter(const Inventory& model, Predicate predicate) {
  const std::vector<const Holding*> parameters = model.Parameters();
  const auto found = std::ranges::find_if(
      parameters, [&](const Holding* parameter) { return predicate(*parameter, *parameters[0]); });
  return found == parameters.end() ? nullptr : *found;
}

// A parameter that is no float, or has another dtype than the first.
const Holding* OddDType(const Inventory& model) {
  return FindParameter(model, [](const Holding& parameter, const Holding& first) {
    return parameter.dtype != first.dtype || Info(parameter.dtype).family < Family::kFloat;
  });
}

const Holding* Scalar(const Inventory& model) {
  return FindParameter(model, [](const Holding& p, const Holding&) { return p.shape.empty(); });
}

const Holding* FirstTied(const Inventory& model) {
  const std::vector<size_t> ties = model.live.Ties();
  for (size_t i = 0; i < ties.size(); ++i) {
    if (std::ranges::count(ties, ties[i]) > 1) return &model.live.holdings()[i];
  }
  return nullptr;
}

// The hunt's models are nobody's to change, and their keys would split one reason into many.
std::string Limit(const Setting& setting, std::string_view limit, const Holding* culprit,
                  std::string_view way_out) {
  if (setting.subject.generated) return std::string(limit);
  if (culprit == nullptr) return fmt::format("{}; {}", limit, way_out);
  return fmt::format("{} (see '{}'); {}", limit, culprit->key, way_out);
}

std::optional<std::string> Fsdp2Rule(const Setting& setting) {
  const Inventory& model = setting.model;
  if (const Holding* scalar = Scalar(model)) {
    return Limit(setting, "FSDP2 does not shard 0-d parameters", scalar,
                 "give it the shape (1,), or pass it to fully_shard's ignored_params in your own "
                 "shard=");
  }
  if (const Holding* strided =
          FindParameter(model, [](const Holding& p, const Holding&) { return !p.contiguous; })) {
    return Limit(setting, "FSDP2 does not shard non-contiguous parameters", strided,
                 "make it from a tensor's contiguous()");
  }
  if (model.root_is_container && model.has_ties) {
    return Limit(setting,
                 "FSDP2 cannot make one unit of a ModuleList or ModuleDict with tied members",
                 FirstTied(model), "put the container inside an nn.Module");
  }
  return std::nullopt;
}

std::optional<std::string> Fsdp1Rule(const Setting& setting, const Names& recipes) {
  const Inventory& model = setting.model;
  if (const Holding* odd = OddDType(model)) {
    return Limit(setting, "FSDP1 flattens only parameters of one floating-point dtype", odd,
                 "cast it, or pass it to FSDP's ignored_states in your own shard=");
  }
  if (const Holding* scalar = Scalar(model))
    return Limit(setting, "FSDP1 does not shard 0-d parameters", scalar, "give it the shape (1,)");
  if (const Holding* empty = FindParameter(
          model, [](const Holding& p, const Holding&) { return ElementCount(p.shape) == 0; })) {
    return Limit(setting, "FSDP1 does not shard parameters without elements", empty,
                 "make it a buffer, or use shard=\"fsdp2\"");
  }
  if (!Contains(recipes, "fsdp1")) return std::nullopt;
  const Holding* frozen =
      FindParameter(model, [](const Holding& p, const Holding&) { return !p.trainable; });
  if (frozen != nullptr && !model.TrainedKeys().empty()) {
    return Limit(setting, "FSDP1 mixes frozen and trained parameters only with use_orig_params",
                 frozen, "use shard=\"fsdp1_orig_params\"");
  }
  if (Contains(recipes, "compile")) return "torch.compile needs FSDP1's use_orig_params";
  return std::nullopt;
}

std::optional<std::string> RecipeRule(const Setting& setting, const Names& recipes) {
  if (std::ranges::any_of(recipes, IsFsdp2)) {
    if (auto rule = Fsdp2Rule(setting)) return rule;
  }
  if (std::ranges::any_of(recipes, IsFsdp1)) {
    if (auto rule = Fsdp1Rule(setting, recipes)) return rule;
  }
  if (Contains(recipes, "ddp") && setting.model.TrainedKeys().empty()) {
    return Limit(setting, "DDP needs a parameter that is trained", nullptr,
                 "let one require gradients, or use shard=\"fsdp2\"");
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

bool RunsForward(const Case& test_case) {
  return FindProperty(test_case.property).runs_forward || HistoryRunsForward(test_case);
}

std::optional<std::string> PassRule(const Setting& setting, const Names& recipes) {
  const Case& test_case = setting.test_case;
  const std::string& history = kHistory.In(test_case);
  if ((history == "freeze" || history == "backward") && setting.model.TrainedKeys().empty()) {
    return "the model has no parameter that is trained";
  }
  if (history == "freeze" && Contains(recipes, "fsdp1")) {
    return "FSDP1 mixes frozen and trained parameters only with use_orig_params";
  }
  if (!RunsForward(test_case)) return std::nullopt;
  if (std::any_of(recipes.begin(), recipes.end(),
                  [](auto& one) { return FamilyOf(one) == "dtensor"; }))
    return "bare DTensor parameters do not take plain inputs";
  if (Contains(recipes, "compile") && setting.subject.generated) {
    return "a compiled pass costs as much as a hundred cases";
  }
  const Holding* odd = FindParameter(setting.model, [](const Holding& p, const Holding& first) {
    return p.trainable && p.dtype != first.dtype;
  });
  if (odd != nullptr && std::ranges::any_of(recipes, IsFsdp2)) {
    return Limit(setting, "FSDP2 computes only with parameters of one dtype", odd,
                 "cast it, or make its module a unit of its own in your own shard=");
  }
  const std::vector<Holding>& live = setting.model.live.holdings();
  const auto transient = std::ranges::find(live, Role::kTransient, &Holding::role);
  if (test_case.meta && !OwnLoadOwesTransients(setting) && transient != live.end()) {
    return Limit(
        setting,
        "no checkpoint gives values to the non-persistent buffers of a model built on meta",
        &*transient, "fill it in your own load=, or use init=\"eager\"");
  }
  return std::nullopt;
}

std::optional<std::string> QuantizedRule(const Setting& setting, const Property& property) {
  const Case& test_case = setting.test_case;
  if (!setting.model.HasQuantized()) return std::nullopt;
  if (test_case.shard != kOwn && !Contains({"fsdp2", "ddp", "unsharded"}, test_case.shard)) {
    return "only FSDP2 shards quantised tensors";
  }
  if (test_case.shard == "ddp" || test_case.shard == "unsharded") return std::nullopt;
  if (const Holding* uneven = FindParameter(setting.model, [&](const Holding& p, const Holding&) {
        return p.granule > 1 && (p.shape.at(0) % test_case.world != 0 ||
                                 ElementCount(p.shape) % (p.granule * test_case.world) != 0);
      })) {
    return Limit(setting, "FSDP2 splits a quantised tensor only into equal, whole groups of blocks",
                 uneven, "choose sizes or a --world that divide its rows and its groups");
  }
  if (test_case.route != kOwn && !property.of_keys_or_optimizer &&
      (property.loads || SavesWhole(test_case.route))) {
    return "PyTorch's routes neither scatter nor gather quantised tensors; give the subject load= "
           "and save=";
  }
  return std::nullopt;
}

std::optional<std::string> RenamingRule(const Setting& setting) {
  const Inventory& model = setting.model;
  if (!setting.subject.generated || !model.RenamesKeys()) return std::nullopt;
  if (UsesFsdp1(setting.test_case)) return "FSDP1 asserts that no hook renames a parameter's key";
  for (const Holding* parameter : model.Parameters()) {
    const std::string owner = parameter->key.substr(0, parameter->key.rfind('.'));
    if (model.state.Find(parameter->key) == nullptr &&
        std::ranges::count(setting.test_case.stacks, owner, &Stack::path) > 0)
      return "a wrapper hides a key from the hook that renames it";
  }
  return std::nullopt;
}

std::optional<std::string> StageRule(const Setting& setting, const Names& recipes) {
  const Case& test_case = setting.test_case;
  const bool staged = std::ranges::any_of(recipes, IsPipeline);
  if (RunsForward(test_case) && (staged || std::ranges::any_of(recipes, IsExpert)))
    return "stages need a schedule, and experts a router, to run";
  if (!staged) return std::nullopt;
  if (setting.model.has_ties) {
    return Limit(setting, "PyTorch keeps no tensor tied across stages", FirstTied(setting.model),
                 "untie it, or cut the stages in your own shard=");
  }
  if (kHistory.IsOn(test_case)) return "only one stage has the parameter to freeze";
  const bool trains =
      FindProperty(test_case.property).of_keys_or_optimizer || kWithOptimizer.IsOn(test_case);
  if (trains && (!setting.model.FrozenKeys().empty() || kGroups.IsOn(test_case) ||
                 kGradients.In(test_case) == "one_missing"))
    return "a stage's optimizer needs a trained parameter in each of its groups";
  return std::nullopt;
}

std::optional<std::string> FakeRule(const Case& test_case) {
  if (UsesFsdp1(test_case) || Contains(RecipesUsed(test_case), "ddp")) {
    return "FSDP1 and DDP need real storage, which fake ranks do not have";
  }
  if (Contains({"broadcast", "rank0"}, test_case.route)) {
    return "fake ranks have no values to broadcast or to offload";
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> ExcludingRule(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const Property& property = FindProperty(test_case.property);
  const Names recipes = RecipesUsed(test_case);
  if (auto rule = RecipeRule(setting, recipes)) return rule;
  if (auto rule = RenamingRule(setting)) return rule;
  if (kFsdp1State.IsOn(test_case) && test_case.world == 1)
    return "FSDP1 does not shard on one rank";
  if (kFsdp1State.In(test_case) == "local" && test_case.shard != "fsdp1") {
    return "FSDP1 has a local state dict only without use_orig_params";
  }
  if (auto rule = StageRule(setting, recipes)) return rule;
  if (auto rule = PassRule(setting, recipes)) return rule;
  if (auto rule = QuantizedRule(setting, property)) return rule;
  if (auto rule = setting.values ? std::nullopt : FakeRule(test_case)) return rule;
  if (test_case.shard == "dtensor_partial" &&
      (property.only_saves == nullptr || !property.only_saves(test_case))) {
    return "a tensor that is a pending sum can be saved, but not loaded into or trained";
  }
  if (property.suits != nullptr && !property.suits(setting.model)) {
    return fmt::format("{} needs {}", property.name, property.needs);
  }
  if (test_case.route != kOwn && test_case.route != "state_dict" && HasOtherShapes(setting)) {
    if (test_case.route != "sharded" || test_case.shard == kOwn || UsesFsdp1(test_case)) {
      return "set_model_state_dict cuts a full tensor to the model's size before any hook sees it";
    }
  }
  return property.rule != nullptr ? property.rule(setting) : std::nullopt;
}

std::optional<std::string> CapabilityToSend(std::string_view dtype) {
  const std::optional<DType> parsed = ParseDType(dtype);
  if (!parsed || Contains({"float32", "int64", "uint8"}, dtype)) return std::nullopt;
  return fmt::format("collectives:{}", dtype);
}

Names NeededCapabilities(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const Property& property = FindProperty(test_case.property);
  Names needed = RecipesUsed(test_case);
  const bool fsdp1 = UsesFsdp1(test_case);
  if (std::any_of(needed.begin(), needed.end(), IsFsdp2) && OddDType(setting.model) != nullptr)
    needed.emplace_back("fsdp2_mixed_dtypes");
  for (const std::string& recipe : RunsForward(test_case) ? RecipesUsed(test_case) : Names()) {
    if (Contains(ShardingRecipes(), recipe)) needed.push_back("forward:" + recipe);
  }
  if (fsdp1 || Contains(needed, "ddp") || IsFullRoute(test_case.route) || RunsForward(test_case)) {
    for (const Holding& holding : setting.model.live.holdings()) {
      const std::optional<std::string> sending = CapabilityToSend(Info(holding.dtype).name);
      if (sending && !Contains(needed, *sending)) needed.push_back(*sending);
    }
  }
  if (test_case.route == "broadcast") needed.emplace_back("broadcast");
  if (fsdp1 && test_case.route == "sharded") needed.emplace_back("fsdp1_sharded");
  if (fsdp1 && (property.of_keys_or_optimizer || kWithOptimizer.IsOn(test_case))) {
    needed.emplace_back("fsdp1_optimizer");
  }
  if (kFlatten.IsOn(test_case)) needed.emplace_back("flag:flatten_optimizer_state_dict");
  if (setting.subject.generated && setting.model.RenamesKeys()) {
    needed.emplace_back("flag:dsd_fqn_modifiers");
  }
  for (const std::string& name :
       property.capabilities != nullptr ? property.capabilities(setting) : Names()) {
    needed.push_back(name);
  }
  return needed;
}

}  // namespace shardcheck
