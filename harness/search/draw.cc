#include "harness/search/draw.h"

#include <rapidcheck.h>

#include <algorithm>
#include <mutex>

#include "harness/core/tensor/values.h"

namespace shardcheck {
namespace {

// inRange is half-open, and reaches its whole range only at the nominal size.
int64_t Below(int64_t count) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<int64_t>(0, count));
}

bool OneIn(int64_t count) { return Below(count) == 0; }

template <typename T>
T AnyOf(const std::vector<T>& options) {
  return options[Below(std::ssize(options))];
}

// rapidcheck keeps the generator at work in a global.
std::mutex generating;

template <typename Draw>
auto Generate(uint64_t seed, Draw draw) {
  const std::lock_guard lock(generating);
  return rc::gen::exec(draw)(rc::Random(seed), rc::kNominalSize).value();
}

int64_t DrawIndex(const Space& space, int world) {
  if (!space.ordered() || !OneIn(3)) return Below(space.size());
  // The ends, and the sizes that leave a rank an empty, a short or an exact shard.
  std::vector<int64_t> edges = {0, space.size() - 1};
  for (const int size : {world - 1, world, world + 1, 2 * world + 1}) {
    if (const std::optional<int64_t> index = space.IndexOf(size)) edges.push_back(*index);
  }
  return AnyOf(edges);
}

// A fault hides those behind it, so the hunt's cases have few unusual things each.
constexpr int64_t kUnusualModelOneIn = 7;
constexpr int64_t kUnusualOptionOneIn = 4;
constexpr int64_t kLargeWorldOneIn = 16;

int64_t DrawSparseIndex(int64_t size, int64_t one_in) {
  return size > 1 && OneIn(one_in) ? 1 + Below(size - 1) : 0;
}

// DTensor works out each operator anew for each shape, which takes most of a case's time. These
// sizes give even, uneven and empty shards on 2, 3 and 4 ranks.
int64_t DrawHuntedIndex(const Space& space, int world) {
  constexpr int64_t kAnySizeOneIn = 12;
  if (!space.ordered() || OneIn(kAnySizeOneIn)) return DrawIndex(space, world);
  return space.IndexOf(AnyOf(std::vector{1, 3, 4, 4})).value_or(0);
}

// The hunt leans to the recipes that people train with, and to the cheapest world that splits. A
// case on four ranks costs as much as seven on one.
void LeanLikeAHunt(const Domain& domain, Case& test_case) {
  const bool bare = Contains({"dtensor", "pipeline", "unsharded"}, FamilyOf(test_case.shard));
  if ((bare || IsTwoDimensional(test_case.shard)) && !OneIn(3))
    test_case.shard = AnyOf(Names{"fsdp2", "fsdp1", "fsdp1_orig_params", "ddp"});
  const std::vector<int>& worlds = domain.worlds();
  if (IsTwoDimensional(test_case.shard) && !OneIn(3)) {
    test_case.world = worlds.back();
  } else if (test_case.world > 2 && !OneIn(kLargeWorldOneIn)) {
    test_case.world = AnyOf(std::vector{worlds.front(), *std::ranges::lower_bound(worlds, 2)});
  }
  test_case.meta &= OneIn(2);
}

Case DrawSettings(const Domain& domain) {
  Case test_case;
  // One rank splits nothing, so it gets a second chance to be something else.
  test_case.world = AnyOf(domain.worlds());
  if (test_case.world == 1 && OneIn(2)) test_case.world = AnyOf(domain.worlds());
  if (domain.drawn_world() > 0) test_case.world = domain.drawn_world();
  test_case.meta = AnyOf(domain.subject().inits) == "meta";
  test_case.shard = AnyOf(domain.subject().shards);
  if (domain.sparse()) LeanLikeAHunt(domain, test_case);
  test_case.stacks = RootStack(test_case.shard);
  test_case.route = AnyOf(domain.routes());
  test_case.strict = domain.HasStrictness() ? !OneIn(3) : domain.strict();
  test_case.data_seed = Below(INT32_MAX);
  return test_case;
}

void InsertWrappers(const Names& wrappers, Names& recipes) {
  for (const std::string& wrapper : wrappers) {
    if (Contains(recipes, wrapper) || !OneIn(3)) continue;
    recipes.insert(recipes.begin() + Below(std::ssize(recipes) + 1), wrapper);
  }
}

// Nobody checkpoints a whole model from outside its sharding, so such a draw is moved inside.
Names WrapRoot(const Names& wrappers, const Names& own) {
  Names recipes = own;
  InsertWrappers(wrappers, recipes);
  const auto sharding = std::find_first_of(recipes.begin(), recipes.end(),
                                           ShardingRecipes().begin(), ShardingRecipes().end());
  const auto outside = std::find(sharding, recipes.end(), "checkpoint");
  if (outside != recipes.end() && !Contains(own, "checkpoint"))
    std::rotate(sharding, outside, outside + 1);
  return recipes;
}

}  // namespace

Case DrawCase(const Domain& domain, uint64_t seed) {
  return Generate(seed, [&] {
    const Case settings = DrawSettings(domain);
    Point point;
    for (const Axis& axis : domain.axes()) {
      point.push_back(axis.sparse       ? DrawSparseIndex(axis.space->size(), kUnusualModelOneIn)
                      : domain.sparse() ? DrawHuntedIndex(*axis.space, settings.world)
                                        : DrawIndex(*axis.space, settings.world));
    }
    const auto move = [&](size_t axis) {
      const int64_t size = domain.axes()[axis].space->size();
      point[axis] = (point[axis] + 1 + Below(size - 1)) % size;
    };
    // Some faults need two things to change at once, which independent draws seldom give.
    const bool changes_all = domain.property().resizes && OneIn(2);
    std::vector<size_t> movable;
    for (size_t i = 0; i < point.size(); ++i) {
      if (!domain.axes()[i].of_checkpoint) continue;
      movable.push_back(i);
      if (changes_all && point[i] == point[i - 1]) move(i);
    }
    if (std::optional<Case> test_case = domain.AtPoint(settings, point)) return *test_case;
    // The resize changes nothing.
    move(AnyOf(movable));
    return domain.AtPoint(settings, point).value();
  });
}

Stacks DrawStacks(const Domain& domain, const std::string& shard, const Inventory& model,
                  uint64_t seed) {
  if (shard == kOwn) return {};
  return Generate(seed, [&] {
    Stacks stacks = RootStack(shard);
    Names unit = stacks.front().recipes;
    std::erase_if(unit, [](const std::string& recipe) {
      return Contains(ShardingRecipes(), recipe) && !HasUnits(recipe);
    });
    Names wrappers = domain.wrappers();
    if (domain.sparse())
      std::erase_if(wrappers,
                    [](const std::string& name) { return !OneIn(name == "compile" ? 5 : 3); });
    // Drawing these together would only have a rule throw the case away.
    if (Contains(unit, "fsdp1")) std::erase(wrappers, "compile");
    if (!model.root_is_container)
      stacks.front().recipes = WrapRoot(wrappers, stacks.front().recipes);
    // About four submodules are touched, however large the model.
    const int64_t rarity = std::max<int64_t>(1, std::ssize(model.wrappable) / 4);
    for (const std::string& path : model.wrappable) {
      if (!OneIn(rarity)) continue;
      Names recipes = Contains(model.shardable, path) && OneIn(2) ? unit : Names();
      InsertWrappers(wrappers, recipes);
      if (!recipes.empty()) stacks.push_back({path, recipes});
    }
    std::reverse(stacks.begin(), stacks.end());
    return stacks;
  });
}

Case DrawOptions(const Domain& domain, Case test_case, uint64_t seed) {
  if (domain.options().empty()) return test_case;
  return Generate(seed, [&] {
    Case drawn = test_case;
    // Where a call has few options, each can be unusual more often.
    const int64_t open = std::count_if(
        domain.options().begin(), domain.options().end(),
        [&](const Option& option) { return !option.even && option.applies(test_case); });
    const int64_t one_in =
        domain.sparse() ? std::clamp<int64_t>(open, 2, kUnusualOptionOneIn) : kUnusualOptionOneIn;
    for (const Option& option : domain.options()) {
      const int64_t size = std::ssize(option.values);
      if (!option.applies(drawn)) continue;
      option.Choose(drawn,
                    option.values[option.even ? Below(size) : DrawSparseIndex(size, one_in)]);
    }
    return domain.Normalized(drawn);
  });
}

Case TakeTurns(const Domain& domain, Case test_case, uint64_t seed, int64_t turn) {
  for (const Option& option : domain.options()) {
    if (!option.in_turn) continue;
    Names values = option.values;
    if (option.same_as != nullptr) {
      // Such a default adds nothing to the case.
      std::erase(values, option.values.front());
      std::erase(values, option.same_as(test_case));
    }
    if (values.empty()) continue;
    const uint64_t round =
        MixSeed(seed, fmt::format("{} {}", option.name, turn / std::ssize(values)));
    std::ranges::sort(values, {}, [&](const std::string& value) { return MixSeed(round, value); });
    option.Choose(test_case, values[turn % std::ssize(values)]);
  }
  return domain.Normalized(std::move(test_case));
}

}  // namespace shardcheck
