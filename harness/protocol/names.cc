#include "harness/protocol/names.h"

#include <algorithm>
#include <array>
#include <functional>

#include "harness/core/base/errors.h"
#include "harness/core/base/text.h"

namespace shardcheck {

namespace {

struct RecipeRow {
  std::string_view name;
  std::string_view family;
  // Of its mesh. A wrapper has none.
  int axes;
};
constexpr auto kRecipeTable = std::to_array<RecipeRow>({
    {"fsdp2", "fsdp2", 1},
    {"fsdp1", "fsdp1", 1},
    {"fsdp1_orig_params", "fsdp1", 1},
    {"ddp", "ddp", 1},
    {"hsdp", "fsdp2", 2},
    {"tp", "tp", 1},
    {"fsdp2_tp", "fsdp2", 2},
    {"fsdp1_hybrid", "fsdp1", 2},
    {"dtensor", "dtensor", 1},
    {"dtensor_columns", "dtensor", 1},
    {"dtensor_grid", "dtensor", 2},
    {"dtensor_replicated", "dtensor", 1},
    {"dtensor_partial", "dtensor", 1},
    {"pipeline", "pipeline", 1},
    {"pipeline_fsdp2", "fsdp2", 2},
    {"expert", "dtensor", 1},
    {"expert_fsdp2", "fsdp2", 2},
    {"unsharded", "unsharded", 1},
    {"checkpoint", "checkpoint", 0},
    {"compile", "compile", 0},
});

struct RouteRow {
  std::string_view name;
  bool loads = false;
  bool saves = false;
  bool full = false;
};
constexpr auto kRouteTable = std::to_array<RouteRow>({
    {.name = "state_dict", .loads = true, .saves = true},
    {.name = "sharded", .loads = true, .saves = true},
    {.name = "full", .loads = true, .saves = true, .full = true},
    {.name = "broadcast", .loads = true, .full = true},
    {.name = "rank0", .saves = true, .full = true},
});

template <typename Table, typename Predicate>
Names NamesWhere(const Table& table, Predicate predicate) {
  Names names;
  for (const auto& row : table) {
    if (std::invoke(predicate, row)) names.emplace_back(row.name);
  }
  return names;
}

RecipeRow RowOf(std::string_view recipe) {
  for (const RecipeRow& row : kRecipeTable) {
    if (row.name == recipe) return row;
  }
  return {recipe, recipe, 1};
}

}  // namespace

const Names& ShardingRecipes() {
  static const Names names = NamesWhere(kRecipeTable, [](auto row) { return row.axes > 0; });
  return names;
}

const Names& WrapperRecipes() {
  static const Names names = NamesWhere(kRecipeTable, [](auto row) { return row.axes == 0; });
  return names;
}

const Names& LoadRoutes() {
  static const Names names = NamesWhere(kRouteTable, &RouteRow::loads);
  return names;
}

const Names& SaveRoutes() {
  static const Names names = NamesWhere(kRouteTable, &RouteRow::saves);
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

std::string_view FamilyOf(std::string_view recipe) { return RowOf(recipe).family; }

bool IsTwoDimensional(std::string_view recipe) { return RowOf(recipe).axes == 2; }

bool IsFullRoute(std::string_view route) {
  return Contains(NamesWhere(kRouteTable, &RouteRow::full), route);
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
