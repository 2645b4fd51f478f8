#include "harness/protocol/names.h"

#include <algorithm>

#include "harness/core/base/errors.h"
#include "harness/core/base/text.h"

namespace shardcheck {

const Names& ShardingRecipes() {
  static const Names names = {"fsdp2",
                              "fsdp1",
                              "fsdp1_orig_params",
                              "ddp",
                              "hsdp",
                              "tp",
                              "fsdp2_tp",
                              "fsdp1_hybrid",
                              "dtensor",
                              "dtensor_columns",
                              "dtensor_grid",
                              "dtensor_replicated",
                              "dtensor_partial",
                              "unsharded"};
  return names;
}

const Names& WrapperRecipes() {
  static const Names names = {"checkpoint", "compile"};
  return names;
}

const Names& LoadRoutes() {
  static const Names names = {"state_dict", "sharded", "full", "broadcast"};
  return names;
}

const Names& SaveRoutes() {
  static const Names names = {"state_dict", "sharded", "full", "rank0"};
  return names;
}

const Names& Capabilities() {
  static const Names names = [] {
    Names all = ShardingRecipes();
    all.insert(all.end(), WrapperRecipes().begin(), WrapperRecipes().end());
    all.insert(all.end(), {"broadcast", "fsdp2_mixed_dtypes", "fsdp1_sharded", "fsdp1_optimizer",
                           "async_save", "safetensors"});
    return all;
  }();
  return names;
}

const Names& KindsOfRanks() {
  static const Names names = {"gloo", "nccl", "sim", "fake"};
  return names;
}

bool Contains(const Names& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool IsFsdp1(std::string_view recipe) { return recipe.starts_with("fsdp1"); }

bool IsFsdp2(std::string_view recipe) { return recipe.starts_with("fsdp2") || recipe == "hsdp"; }

bool IsTwoDimensional(std::string_view recipe) {
  return Contains({"hsdp", "fsdp2_tp", "fsdp1_hybrid", "dtensor_grid"}, recipe);
}

void RequireKnown(std::string_view what, std::string_view name, const Names& known) {
  if (Contains(known, name)) return;
  throw BadInput(fmt::format("unknown {} '{}'; choose from {}", what, name, Join(known, ", ")));
}

Names ParseStack(std::string_view text) {
  Names known = ShardingRecipes();
  known.insert(known.end(), WrapperRecipes().begin(), WrapperRecipes().end());
  Names recipes = Split(text, '+');
  int sharding = 0;
  for (const std::string& recipe : recipes) {
    RequireKnown("recipe", recipe, known);
    sharding += Contains(ShardingRecipes(), recipe) ? 1 : 0;
    if (std::count(recipes.begin(), recipes.end(), recipe) > 1) {
      throw BadInput(fmt::format("the stack '{}' has '{}' twice", text, recipe));
    }
  }
  if (sharding > 1) {
    throw BadInput(
        fmt::format("the stack '{}' has more than one of {}", text, Join(ShardingRecipes(), ", ")));
  }
  return recipes;
}

}  // namespace shardcheck
