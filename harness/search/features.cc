#include "harness/search/features.h"

#include <algorithm>

#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

void AddStackFeatures(const Stacks& stacks, Features& features) {
  for (const Stack& outer : stacks) {
    for (size_t i = 0; i < outer.recipes.size(); ++i) {
      const std::string& recipe = outer.recipes[i];
      features.emplace(FamilyOf(recipe));
      features.insert(recipe == "fsdp1" ? "fsdp1_flat_params" : recipe);
      if (recipe == "fsdp1_hybrid") features.insert("fsdp1_orig_params");
      if (recipe == "fsdp2_tp" || recipe == "expert_fsdp2") features.insert({"tp", "fsdp2_tp"});
      if (IsPipeline(recipe)) features.insert("pipeline");
      if (recipe == "ddp" || recipe == "compile") features.insert("prefixed");
      for (const Stack& inner : stacks) {
        if (!IsWithin(inner.path, outer.path)) continue;
        const size_t depth = inner.path == outer.path ? i : inner.recipes.size();
        for (size_t j = 0; j < depth; ++j) {
          features.insert(fmt::format("{}>{}", FamilyOf(recipe), FamilyOf(inner.recipes[j])));
        }
      }
    }
  }
}

void AddRouteFeatures(const SeenRoute& route, Features& features) {
  features.insert({"route=" + route.name, route.strict ? "strict" : "lenient"});
  if (IsFullRoute(route.name)) features.insert("full_state_dict");
}

}  // namespace

const HookTrace* CallAtFault(const Attempt& attempt) {
  const std::string& step = attempt.verdict.finding.step;
  for (const RankRecord& record : attempt.sharded().ranks) {
    const auto trace = record.hooks.find(step);
    if (trace != record.hooks.end()) return &trace->second;
  }
  return nullptr;
}

Habits ObserveHabits(const Attempt& attempt) {
  Habits habits;
  for (const RankRecord& record : attempt.sharded().ranks) {
    for (const char* name : {kShardedReport, kFilledReport}) {
      if (const Report* report = record.Find(name); report != nullptr && !habits.stacks) {
        habits.stacks = DecodeStacks(report->facts().at("stacks"));
      }
    }
    for (const char* step : {"load", "save"}) {
      const auto trace = record.hooks.find(step);
      if (trace != record.hooks.end() && !habits.route) habits.route = trace->second.route;
    }
  }
  return habits;
}

Features PredictFeatures(const Case& test_case, const Inventory& model, const Habits& habits) {
  Features features;
  AddStackFeatures(test_case.shard == kOwn ? habits.stacks.value_or(Stacks()) : test_case.stacks,
                   features);
  const Case saving = SavingCase(test_case);
  AddStackFeatures(saving.stacks, features);
  features.insert("property=" + test_case.property);
  for (const auto& [name, value] : NamedOptions(test_case)) features.insert(name + "=" + value);
  for (const auto& chosen : test_case.options) features.insert(chosen.first);
  SeenRoute route = {test_case.route, test_case.strict};
  if (test_case.route == kOwn) route = habits.route.value_or(route);
  AddRouteFeatures(route, features);
  features.insert(test_case.meta ? "meta" : "eager");
  features.insert(std::max(test_case.world, saving.world) > 1 ? "several_ranks" : "one_rank");
  if (model.RenamesKeys()) features.insert("renamed_keys");
  if (model.has_ties) features.insert("tied");
  if (model.has_shared_module) features.insert("shared_module");
  if (!model.ObjectKeys().empty()) features.insert("extra_state");
  if (model.state.facts().value("dataclass", false)) features.insert("dataclass_state");
  for (const Holding& holding : model.live.holdings()) {
    if (holding.role == Role::kBuffer) features.insert("buffer");
    if (holding.role == Role::kTransient) features.insert("non_persistent_buffer");
    if (holding.role == Role::kParameter && !holding.trainable) features.insert("frozen");
    if (holding.shape.empty()) features.insert("scalar");
  }
  return features;
}

Features ObserveFeatures(const Case& test_case, const Inventory& model, const Attempt& attempt) {
  Features features = PredictFeatures(test_case, model, ObserveHabits(attempt));
  if (attempt.spread.uneven) features.insert("uneven");
  if (attempt.spread.empty_shard) features.insert("empty_shard");
  if (attempt.spread.strided) features.insert("strided");
  if (attempt.spread.lone_strided) features.insert("lone_strided");
  if (attempt.spread.partial) features.insert("partial");
  const HookTrace* call = CallAtFault(attempt);
  if (call == nullptr) return features;
  // What counts is what the subject's hook gave PyTorch.
  std::erase_if(features, [](const std::string& word) {
    return word.starts_with("route=") ||
           Contains({"strict", "lenient", "full_state_dict", "values=strided"}, word);
  });
  AddRouteFeatures(call->route, features);
  if (test_case.route == kOwn) features.insert("route=own");
  if (call->PassedStrided()) features.insert("values=strided");
  return features;
}

void RequireFeature(const std::string& word) {
  Names words = ShardingRecipes();
  words.insert(words.end(), WrapperRecipes().begin(), WrapperRecipes().end());
  if (const Names nested = Split(word, '>'); nested.size() == 2) {
    std::erase_if(words, [](const std::string& recipe) { return FamilyOf(recipe) != recipe; });
    for (const std::string& family : nested) RequireKnown("recipe", family, words);
    return;
  }
  if (const Names pair = Split(word, '='); pair.size() == 2 && pair[0] != "route") {
    if (pair[0] == "property") FindProperty(pair[1]);
    if (pair[0] != "property") RequireOption(pair[0], pair[1]);
    return;
  }
  words.insert(words.end(), {"fsdp1_flat_params",
                             "prefixed",
                             "strict",
                             "lenient",
                             "meta",
                             "eager",
                             "several_ranks",
                             "one_rank",
                             "tied",
                             "shared_module",
                             "extra_state",
                             "renamed_keys",
                             "buffer",
                             "non_persistent_buffer",
                             "frozen",
                             "scalar",
                             "uneven",
                             "empty_shard",
                             "strided",
                             "lone_strided",
                             "dataclass_state",
                             "partial",
                             "full_state_dict",
                             "route=own",
                             "route=rank0"});
  for (const std::string& route : LoadRoutes()) words.push_back("route=" + route);
  if (!Contains(OptionNames(), word)) RequireKnown("feature", word, words);
}

Features NeededNestings(const Case& smallest) {
  Features nestings;
  AddStackFeatures(smallest.stacks, nestings);
  std::erase_if(nestings, [](const std::string& word) { return Split(word, '>').size() != 2; });
  // Shrinking never takes the sharding away. Where two wrappers had to stay, it is a bystander.
  Features among_wrappers = nestings;
  std::erase_if(among_wrappers, [](const std::string& word) {
    const Names pair = Split(word, '>');
    return !Contains(WrapperRecipes(), pair[0]) || !Contains(WrapperRecipes(), pair[1]);
  });
  return among_wrappers.empty() ? nestings : among_wrappers;
}

bool HasAll(const Features& features, const Features& wanted) {
  return std::includes(features.begin(), features.end(), wanted.begin(), wanted.end());
}

}  // namespace shardcheck
