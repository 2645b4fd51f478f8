#include "properties/plan/inventory.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

Inventory TiedModel() {
  return InventoryOf(
      {ParameterOf("in.w", VectorOf({0}), 1), ParameterOf("inner.w", VectorOf({0}), 2),
       ParameterOf("out.w", VectorOf({0}), 1)},
      {"in", "inner", "relu", "out"});
}

TEST(Inventory, TiedModulesCanBeWrappedButNotShardedAlone) {
  EXPECT_EQ(TiedModel().wrappable, (Names{"in", "inner", "out"}));
  EXPECT_EQ(TiedModel().shardable, Names{"inner"});
}

TEST(GenerateState, TiedKeysGetOneTensor) {
  const State state = GenerateState(TiedModel().live, 1);
  EXPECT_EQ(state.at(2).same_as, "in.w");
  EXPECT_EQ(ValuesOf(state[2].tensor), ValuesOf(state[0].tensor));
  EXPECT_NE(ValuesOf(state[1].tensor), ValuesOf(state[0].tensor));
}

}  // namespace
}  // namespace shardcheck
