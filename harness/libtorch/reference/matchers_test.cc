#include "shardcheck/matchers.h"

#include <gtest/gtest-spi.h>

#include <cmath>

#include "harness/libtorch/reference/test_support.h"
#include "shardcheck/sharding.h"

namespace shardcheck {
namespace {

template <typename Actual, typename Matcher>
std::string Explanation(const Actual& actual, const Matcher& matcher) {
  testing::StringMatchResultListener listener;
  return testing::ExplainMatchResult(matcher, actual, &listener) ? "(matches)" : listener.str();
}

TEST(TensorEq, IgnoresStridesButNotOneBit) {
  const at::Tensor expected = Counting({2, 3});
  EXPECT_THAT(expected.t().contiguous().t(), TensorEq(expected));
  EXPECT_THAT(expected.nextafter(expected + 1), Not(TensorEq(expected)));
  EXPECT_THAT(expected * -0.0, Not(TensorEq(expected * 0.0)));
  EXPECT_THAT(expected * NAN, TensorEq(expected * NAN));
}

TEST(TensorEq, AFailureSaysWhereAndWhyWithoutPrintingTheValues) {
  const at::Tensor expected = Counting({2, 3});
  const at::Tensor actual = expected.clone();
  actual[1][2] = 6.5;
  EXPECT_NONFATAL_FAILURE(
      EXPECT_THAT(actual, TensorEq(expected)),
      "Expected: matches a tensor of float32 and shape [2, 3], bit for bit\n"
      "  Actual: a tensor of float32 and shape [2, 3] (of type at::Tensor), which differs in 1 of "
      "6 elements, most at [1, 2] by 0.5: it should hold 6 at [1, 2], but holds 6.5");
}

TEST(TensorEq, NamesTheCause) {
  const at::Tensor expected = Counting({3, 3}).sqrt();
  const auto explain = [&](const at::Tensor& actual) {
    return Explanation(actual, TensorEq(expected));
  };
  EXPECT_THAT(explain(expected.flip(0)), HasSubstr("should hold rows 0, 2, but holds rows 2, 0"));
  EXPECT_THAT(explain(expected.t()), HasSubstr("transposed"));
  EXPECT_THAT(explain(expected * 2), HasSubstr("the right values times 2"));
  EXPECT_THAT(explain(expected.to(at::kBFloat16).to(at::kFloat)), HasSubstr("through bfloat16"));
  EXPECT_EQ(explain(expected.to(at::kDouble)), "which is float64, not float32");
  EXPECT_EQ(explain(expected.flatten()), "which has shape [9], not [3, 3]");
  EXPECT_EQ(explain(expected.to(at::kMeta)), "which is on the meta device");
  EXPECT_EQ(explain(at::Tensor()), "which is undefined");
}

TEST(TensorEq, PlacesAPartInTheWhole) {
  const at::Tensor whole = Counting({5, 2});
  const Sharding rows = {{4}, {Shard{0}}};
  EXPECT_THAT(Distribute(whole, rows.AtRank(3)), TensorEq(whole));
  LocalTensor part = Distribute(whole, rows.AtRank(1));
  EXPECT_THAT(part, TensorEq(whole));
  EXPECT_EQ(Explanation(part, TensorEq(whole[0])), "which is part of shape [5, 2], not [2]");
  part.local = whole.slice(0, 0, 2);
  EXPECT_THAT(Explanation(part, TensorEq(whole)),
              HasSubstr("at [2, 0] by 4: it should hold rows 2-3, but holds rows 0-1"));
  EXPECT_REFUSED(FindMismatch(whole, Distribute(whole, {{2}, Shape{0}, {Partial{}}})),
                 "gather it first");
}

TEST(TensorNear, UsesTheGivenBoundsOrThoseOfTheDType) {
  const at::Tensor expected = Counting({4}) * 100;
  const at::Tensor actual = expected * 1.005;
  EXPECT_THAT(actual, TensorNear(expected, {.rtol = 0.006}));
  EXPECT_THAT(actual, TensorNear(expected, {.atol = 2.1}));
  EXPECT_THAT(Explanation(actual, TensorNear(expected, {.atol = 1.1})),
              StartsWith("which differs in 2 of 4 elements, most at [3] by 2"));
  EXPECT_THAT(actual, Not(TensorNear(expected)));
  EXPECT_THAT(actual.to(at::kBFloat16), TensorNear(expected.to(at::kBFloat16)));
  EXPECT_THAT(actual * NAN, Not(TensorNear(expected, {.atol = 1e30})));
  EXPECT_THAT(testing::DescribeMatcher<at::Tensor>(TensorNear(expected, {0.5, 2}), true),
              AllOf(StartsWith("does not match"), HasSubstr("within rtol=0.5 atol=2")));
}

TEST(TensorNear, RefusesBadBoundsAndAnExpectationWithoutValues) {
  EXPECT_REFUSED(FindMismatch(Counting({1}), Counting({1}), {.rtol = -1}), "not negative");
  EXPECT_REFUSED(FindMismatch(Counting({1}), Counting({1}), {.atol = NAN}), "must be finite");
  EXPECT_REFUSED(FindMismatch(at::Tensor(), Counting({1})), "the expected tensor is undefined");
}

TEST(StateEq, ListsMissingUnexpectedAndWrongKeys) {
  const StateDict expected = {{"k", Counting({2})}, {"q", -Counting({2})}, {"v", Counting({3})}};
  const StateDict actual = {{"k", expected.at("k")}, {"q", expected.at("k")}, {"w", Counting({3})}};
  EXPECT_THAT(expected, StateEq(expected));
  EXPECT_EQ(Explanation(actual, StateEq(expected)),
            "which lacks 'v';\n"
            "  and has the unexpected 'w';\n"
            "  and has a 'q' that differs in 2 of 2 elements, most at [1] by 4: it holds the "
            "values of 'k'");
}

TEST(StateNear, AcceptsWhatIsCloseAndCutsALongListShort) {
  StateDict expected;
  StateDict actual;
  for (const char* key : {"a", "b", "c", "d", "e", "f", "g"}) {
    expected[key] = Counting({2});
    actual[key] = Counting({2}) + 1e-6;
  }
  EXPECT_THAT(actual, StateNear(expected));
  EXPECT_THAT(Explanation(actual, StateNear(expected, {.atol = 1e-8})),
              AllOf(HasSubstr("'e'"), Not(HasSubstr("'f'")), HasSubstr("2 more wrong tensors")));
}

}  // namespace
}  // namespace shardcheck
