#include "harness/search/shrink.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

class Shrinking : public testing::Test {
 protected:
  Shrinking() {
    case_.world = 4;
    case_.model = case_.saved = {{{"rows", 91}, {"width", 91}}, "float32"};
  }

  static int Rows(const Case& c) { return c.model.params.at("rows"); }
  static int Width(const Case& c) { return c.model.params.at("width"); }

  // Leaves the smallest failing case in `case_`, and returns its world, rows and width.
  Shape Smallest(const std::function<bool(const Case&)>& fails) {
    EXPECT_TRUE(fails(case_));
    const Domain domain(subject_, FindProperty(case_.property), {1, 2, 3, 4});
    finished_ = Shrink(domain, {"a", "b"}, Case(case_), budget_, [&](const Case& candidate) {
      ++runs_;
      if (!fails(candidate)) return false;
      case_ = candidate;
      return true;
    });
    return {case_.world, Rows(case_), Width(case_)};
  }

  Subject subject_ = {
      .params = {{"rows", Space(1, 100, /*changing=*/true)}, {"width", Space(1, 100)}},
      .inits = {"eager", "meta"}};
  Case case_ = SampleCase();
  ShrinkBudget budget_;
  bool finished_ = false;
  int runs_ = 0;
};

TEST_F(Shrinking, AFaultInEveryCaseEndsAtTheSimplest) {
  case_.meta = true;
  case_.strict = false;
  EXPECT_EQ(Smallest([](const Case&) { return true; }), (Shape{1, 1, 1}));
  EXPECT_TRUE(finished_ && case_.strict && !case_.meta);
  EXPECT_EQ(case_.route, "state_dict");
}

TEST_F(Shrinking, FindsAThreshold) {
  EXPECT_EQ(Smallest([](const Case& c) { return c.world > 2 && Rows(c) >= 37; }),
            (Shape{3, 37, 1}));
}

TEST_F(Shrinking, FindsTheSmallestUnevenSplit) {
  EXPECT_EQ(Smallest([](const Case& c) { return Rows(c) > c.world && Rows(c) % c.world != 0; }),
            (Shape{2, 3, 1}));
}

TEST_F(Shrinking, FollowsAPeriodicFaultDown) {
  EXPECT_EQ(Smallest([](const Case& c) { return Rows(c) > 20 && Rows(c) % 7 == 0; }),
            (Shape{1, 21, 1}));
}

TEST_F(Shrinking, LowersTwoSizesThatMustStayEqual) {
  EXPECT_EQ(Smallest([](const Case& c) { return Rows(c) > 1 && Rows(c) == Width(c); }),
            (Shape{1, 2, 2}));
}

TEST_F(Shrinking, AResizeStaysAResize) {
  case_.property = "resize";
  case_.saved.params["rows"] = 40;
  EXPECT_EQ(Smallest([](const Case& c) { return c.saved.params.at("rows") <= Rows(c); }),
            (Shape{1, 2, 1}));
}

TEST_F(Shrinking, KeepsOnlyTheWrapperThatMattersOnTheFirstModule) {
  case_.stacks = {{"b", {"checkpoint", "fsdp2"}}, {"", {"fsdp2", "compile"}}};
  Smallest([](const Case& c) { return Contains(c.stacks.front().recipes, "checkpoint"); });
  EXPECT_EQ(DescribeStacks(case_.stacks), "fsdp2(model) checkpoint(model.a)");
}

TEST_F(Shrinking, StopsAtItsBudgetAndSaysSo) {
  budget_.runs_max = 5;
  Smallest([](const Case& c) { return Rows(c) >= 37; });
  EXPECT_FALSE(finished_);
  EXPECT_GT(runs_, 0);
  EXPECT_LE(runs_, 5);
}

}  // namespace
}  // namespace shardcheck
