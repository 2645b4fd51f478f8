#include "shardcheck/sharding.h"

#include "harness/libtorch/reference/test_support.h"
#include "shardcheck/draws.h"

namespace shardcheck {
namespace {

Sharding GoldenSharding(const GoldenCase& golden) {
  const std::vector<std::string> reductions = {"sum", "avg", "max", "min", "product"};
  Sharding sharding = {golden.Fact<Shape>("mesh")};
  for (const nlohmann::json& fields : golden.facts.at("placements")) {
    Placement& placement = sharding.placements.emplace_back();
    if (fields.at("kind") == "shard") {
      placement = Shard{fields.at("dim"), fields.at("split_factor")};
    } else if (fields.at("kind") == "partial") {
      const auto found = std::ranges::find(reductions, fields.at("reduce").get<std::string>());
      placement = Partial{static_cast<Partial::Reduce>(found - reductions.begin())};
    }
  }
  return sharding;
}

const at::Tensor& GoldenShard(const GoldenCase& golden, int rank) {
  return golden.Tensor("rank" + std::to_string(rank));
}

// Equal shares of a sum round. Everything else only moves.
Closeness RoundTripCloseness(const Sharding& sharding) {
  return {.by_dtype = std::ranges::count(sharding.placements, Placement(Partial{})) > 0};
}

std::vector<std::string> DistributeDisagreements(
    const std::function<at::Tensor(const at::Tensor&, const OnMesh&)>& distribute) {
  Disagreements disagreements;
  for (const GoldenCase* golden : GoldenCasesWith("sharding", "terms", false)) {
    const Sharding sharding = GoldenSharding(*golden);
    for (int rank = 0; rank < golden->Fact<int>("world"); ++rank) {
      disagreements.Compare(*golden, GoldenShard(*golden, rank),
                            distribute(golden->Tensor("whole"), sharding.AtRank(rank)));
    }
  }
  return disagreements.found();
}

std::vector<LocalTensor> AllParts(const at::Tensor& whole, const Sharding& sharding) {
  std::vector<LocalTensor> parts;
  for (int rank = 0; rank < sharding.world(); ++rank) {
    parts.push_back(Distribute(whole, sharding.AtRank(rank)));
  }
  return parts;
}

TEST(Distribute, GivesEveryRankWhatDTensorDoes) {
  const auto distribute = [](const at::Tensor& whole, const OnMesh& layout) {
    return Distribute(whole, layout).local;
  };
  EXPECT_THAT(DistributeDisagreements(distribute), IsEmpty());
}

TEST(Distribute, GoldensCatchShardsOfBalancedSizes) {
  const auto balanced = [](const at::Tensor& whole, const OnMesh& layout) {
    if (layout.placements != std::vector<Placement>{Shard{0}}) {
      return Distribute(whole, layout).local;
    }
    return whole.tensor_split(layout.mesh[0])[layout.coordinate.value()[0]];
  };
  EXPECT_THAT(DistributeDisagreements(balanced),
              AllOf(Contains("rows-w4 has shape [1, 3], not [0, 3]"),
                    Not(Contains(StartsWith("rows-w5")))));
}

TEST(Distribute, GoldensCatchAnIgnoredSplitFactor) {
  const auto contiguous = [](const at::Tensor& whole, OnMesh layout) {
    if (auto* shard = std::get_if<Shard>(layout.placements.data())) shard->split_factor = 1;
    return Distribute(whole, layout).local;
  };
  EXPECT_THAT(DistributeDisagreements(contiguous), Contains(StartsWith("fsdp-tp-w4 ")));
}

TEST(Distribute, IntegerSumsAndProductsLeaveTheValueWithTheFirstRank) {
  const at::Tensor whole = Counting({3}).to(at::kLong);
  const auto terms = AllParts(whole, {{2}, {Partial{}}});
  const auto factors = AllParts(whole, {{2}, {Partial{Partial::Reduce::kProduct}}});
  EXPECT_THAT(terms[0].local, TensorEq(whole));
  EXPECT_THAT(terms[1].local, TensorEq(whole * 0));
  EXPECT_THAT(factors[0].local, TensorEq(whole));
  EXPECT_THAT(factors[1].local, TensorEq(whole * 0 + 1));
}

TEST(Distribute, RefusesLayoutsThatDoNotFit) {
  const auto distribute = [](const OnMesh& layout) { Distribute(Counting({4, 2}), layout); };
  EXPECT_REFUSED(distribute({{2}, Shape{0}, {Shard{2}}}), "has no dimension 2");
  EXPECT_REFUSED(distribute({{2}, Shape{0}, {Shard{-3}}}), "has no dimension -3");
  EXPECT_REFUSED(distribute({{2}, Shape{0}, {Shard{0, 0}}}), "split factor below 1");
  EXPECT_REFUSED(distribute({{2}, Shape{2}, {Shard{0}}}), "no coordinate 2 on axis 0");
  EXPECT_REFUSED(distribute({{0}, Shape{0}, {Shard{0}}}), "axis without ranks");
  EXPECT_REFUSED(distribute({{2, 2}, Shape{0, 0}, {Shard{0}}}), "one placement for each");
  EXPECT_REFUSED(distribute({{2}, Shape{0, 0}, {Shard{0}}}), "one coordinate for each");
  EXPECT_REFUSED(distribute({{2, 2}, Shape{0, 0}, {Partial{}, Partial{Partial::Reduce::kMax}}}),
                 "do not commute");
  EXPECT_REFUSED((Sharding{{2, -1}, {}}.AtRank(0)), "[2, -1] is not a mesh");
  EXPECT_REFUSED((Sharding{{2}, {}}.AtRank(-1)), "no rank -1");
}

TEST(Reassemble, UndoesDistribute) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const auto [shape, sharding] = DrawShardedShape(seed, {.dims_min = 0, .dims_max = 3});
    const at::Tensor whole = Counting(shape);
    EXPECT_THAT(Reassemble(AllParts(whole, sharding)),
                TensorNear(whole, RoundTripCloseness(sharding)))
        << "seed " << seed << ": " << sharding;
  }
}

TEST(Reassemble, RefusesPartsThatMakeNoTensor) {
  const auto rows = AllParts(Counting({5, 2}), {{3}, {Shard{0}}});
  EXPECT_REFUSED(Reassemble({}), "no parts");
  EXPECT_REFUSED(Reassemble({rows[0], rows[2]}), "no rank holds element [2, 0]");
  EXPECT_REFUSED(Reassemble({rows[0], rows[1], {rows[1].local, {5, 2}, rows[2].layout}}),
                 "rank 2 has a local tensor of shape [2, 2]");
  EXPECT_REFUSED(Reassemble({rows[0], {rows[1].local.to(at::kHalf), {5, 2}, rows[1].layout}}),
                 "but rank 1 has a DTensor [Shard(0)] on mesh [3] of float16");
  EXPECT_REFUSED(Reassemble({{rows[0].local, {-1}, Whole{}}}), "[-1] is not a shape");
}

TEST(Reassemble, SaysHowReplicasDiffer) {
  auto parts = AllParts(Counting({4, 2}), {{2, 2}, {Replicate{}, Shard{0}}});
  parts[3].local = parts[0].local;
  EXPECT_REFUSED(Reassemble(parts),
                 "going by rank 1, rank 3 should hold rows 2-3, but holds rows 0-1");
}

TEST(Gather, RebuildsDTensorsShardsOnEveryRank) {
  ASSERT_THAT(GoldenCases("sharding"), Not(IsEmpty()));
  OnRanks([](const Context& context) {
    for (const GoldenCase* golden : GoldenCasesWith("sharding", "world", context.world)) {
      SCOPED_TRACE(golden->name);
      const Sharding sharding = GoldenSharding(*golden);
      const at::Tensor& whole = golden->Tensor("whole");
      const OnMesh layout = sharding.AtRank(context.rank);
      const at::Tensor local = GoldenShard(*golden, context.rank).to(context.device);
      const at::Tensor gathered = Gather(context, LocalTensor{local, whole.sizes().vec(), layout});
      EXPECT_THAT(gathered, TensorNear(whole, RoundTripCloseness(sharding)));
      EXPECT_EQ(gathered.device(), local.device());
      if (golden->Fact<bool>("terms")) continue;
      const LocalTensor part = Distribute(gathered.new_empty(whole.sizes()).copy_(whole), layout);
      EXPECT_THAT(part.local, TensorEq(local));
      EXPECT_EQ(part.local.device(), local.device());
    }
  });
}

TEST(Gather, TakesAStateInAnyLayoutsAndRankOrder) {
  OnRanks([](const Context& context) {
    const int world = context.world;
    const at::Tensor plain = Counting({2}).to(context.device, at::kByte);
    StateDict expected = {{"plain", plain}};
    LocalStateDict parts = {{"plain", {plain, {2}, Whole{}}}};
    for (uint64_t seed = 0; seed < 4; ++seed) {
      const auto [shape, sharding] = DrawShardedShape(
          seed * 100 + world, {.dims_max = 2, .world_min = world, .world_max = world});
      const std::string key = "seed" + std::to_string(seed);
      expected[key] = Counting(shape).to(context.device, at::kInt);
      parts[key] = Distribute(expected[key], sharding.AtRank(world - 1 - context.rank));
    }
    EXPECT_THAT(Gather(context, parts), StateEq(expected));
  });
}

TEST(Gather, AllRanksRefuseWhatOneRankGotWrong) {
  OnRanks([](const Context& context) {
    const int last = context.world - 1;
    const Sharding rows = {{context.world}, {Shard{0}}};
    const at::Tensor whole = Counting({context.world}).to(context.device);
    LocalStateDict parts = {{"a", Distribute(whole, rows.AtRank(context.rank))}};
    if (context.rank == last) parts["a"].local = Counting({3}).to(context.device);
    EXPECT_REFUSED(Gather(context, parts),
                   "'a': rank " + std::to_string(last) + " has a local tensor of shape [3]");
    if (last == 0) return;
    if (context.rank == last) parts.clear();
    EXPECT_REFUSED(Gather(context, parts),
                   "has 'a', but rank " + std::to_string(last) + " does not");
  });
}

TEST(Reassemble, JoinsSegmentsAndChecksThoseThatAreShared) {
  const at::Tensor whole = Counting({2, 4});
  std::vector<LocalTensor> parts = {Distribute(whole, Segments{1, {{3, 1}, {0, 2}}}),
                                    Distribute(whole, Segments{1, {{2, 1}, {3, 1}}})};
  EXPECT_THAT(parts[0].local.select(1, 0), TensorEq(whole.select(1, 3)));
  EXPECT_THAT(Reassemble(parts), TensorEq(whole));
  parts[1].local.select(1, 1).zero_();
  EXPECT_THAT(parts[1], Not(TensorEq(whole)));
  EXPECT_REFUSED(Reassemble(parts), "replicas differ");
  EXPECT_REFUSED(Distribute(whole, Segments{1, {{3, 2}}}), "does not fit shape [2, 4]");
}

}  // namespace
}  // namespace shardcheck
