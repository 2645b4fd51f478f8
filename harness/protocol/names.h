#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shardcheck {

using Names = std::vector<std::string>;

// In place of a recipe's or a route's name: the subject's own function.
inline constexpr std::string_view kOwn = "own";

// The built-in names that ranks understand, simplest first.
const Names& ShardingRecipes();
const Names& WrapperRecipes();  // These wrap without sharding.
const Names& LoadRoutes();
const Names& SaveRoutes();
// What a user can ask to have probed: the recipes, and more.
const Names& Capabilities();
// What --ranks takes.
const Names& KindsOfRanks();

bool Contains(const Names& names, std::string_view name);
// Recipes of one family shard in the same way: "fsdp2" for "hsdp", "dtensor" for "dtensor_grid".
// What is no built-in recipe is a family of its own.
std::string_view FamilyOf(std::string_view recipe);
inline bool IsFsdp1(std::string_view recipe) { return FamilyOf(recipe) == "fsdp1"; }
inline bool IsFsdp2(std::string_view recipe) { return FamilyOf(recipe) == "fsdp2"; }
// Whether it leaves each rank only some of the modules.
inline bool IsPipeline(std::string_view recipe) { return recipe.starts_with("pipeline"); }
inline bool IsExpert(std::string_view recipe) { return recipe.starts_with("expert"); }
// Whether submodules can be sharded by it as units of their own.
inline bool HasUnits(std::string_view recipe) {
  return (IsFsdp1(recipe) || IsFsdp2(recipe)) && !IsPipeline(recipe) && !IsExpert(recipe);
}
// Whether it shards on a mesh of two axes.
bool IsTwoDimensional(std::string_view recipe);

// Whether a built-in route moves a full state dict, and not each rank's shards.
bool IsFullRoute(std::string_view route);

// Throws BadInput, listing the `known` ones, if `name` is not among them.
void RequireKnown(std::string_view what, std::string_view name, const Names& known);

// The recipes of "checkpoint+fsdp2", innermost first. Throws BadInput.
Names ParseStack(std::string_view text);

}  // namespace shardcheck
