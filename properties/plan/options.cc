#include "properties/plan/options.h"

#include <map>

namespace shardcheck {
namespace {

// docs/reference/properties.md says what each means.
const std::map<std::string, Names>& OptionValues() {
  static const std::map<std::string, Names> values = [] {
    const Names flag = {"no", "yes"};
    Names shards = {"same"};
    shards.insert(shards.end(), ShardingRecipes().begin(), ShardingRecipes().end());
    return std::map<std::string, Names>{
        {"checkpointing", {"first", "last"}},
        {"cpu_offload", flag},
        {"damage",
         {"missing", "extra", "longer", "shorter", "extra_dimension", "cut_file", "lost_file"}},
        {"entry", {"first", "last", "buffer", "any"}},
        {"extras", {"none", "flat", "nested"}},
        {"flatten_optimizer_state_dict", flag},
        {"format", {"dcp", "dcp_async", "safetensors"}},
        {"fsdp1_state", {"full", "sharded", "local"}},
        {"gradients", {"cleared", "kept", "one_missing"}},
        {"groups", {"one", "two", "empty_last", "empty_first", "subset", "with_frozen"}},
        {"history", {"none", "forward", "inference", "backward", "freeze"}},
        {"ignore_frozen_params", flag},
        {"optimizer", {"adam", "momentum", "sgd", "adamw", "adagrad", "rmsprop"}},
        {"part", {"whole", "adapters"}},
        {"restore", {"after_sharding", "before_sharding", "one_device"}},
        {"saved_shard", shards},
        {"saved_world", {"same"}},
        {"saved_wrappers", {"same", "none"}},
        {"scheduler", flag},
        {"settings", {"default", "unusual"}},
        {"submodules", {"all", "prefixed", "unprefixed"}},
        {"target", {"fresh", "stepped"}},
        {"updates", {"some", "none"}},
        {"values", {"contiguous", "strided"}},
        {"via", {"memory", "dcp"}},
        {"with_optimizer", flag},
    };
  }();
  return values;
}

}  // namespace

Option MakeOption(const std::string& name, std::function<bool(const Case&)> applies) {
  if (!applies) applies = [](const Case&) { return true; };
  return {name, OptionValues().at(name), std::move(applies)};
}

const std::string& Chosen(const Case& test_case, const std::string& name) {
  const auto found = test_case.options.find(name);
  return found != test_case.options.end() ? found->second : OptionValues().at(name).front();
}

void Choose(Case& test_case, const std::string& name, const std::string& value) {
  test_case.options.erase(name);
  if (value != Chosen(test_case, name)) test_case.options[name] = value;
}

Names OptionNames() {
  Names names;
  for (const auto& entry : OptionValues()) names.push_back(entry.first);
  return names;
}

void RequireOption(const std::string& name, const std::string& value) {
  RequireKnown("option", name, OptionNames());
  for (int world = 1; name == "saved_world" && world <= kWorldMax; ++world) {
    if (value == std::to_string(world)) return;
  }
  RequireKnown(name, value, OptionValues().at(name));
}

}  // namespace shardcheck
