#include "harness/core/compare/measure.h"

#include <hwy/targets.h>

#include <cmath>
#include <cstring>
#include <random>

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

constexpr std::array kKernelDTypes = {DType::kFloat32, DType::kBFloat16, DType::kFloat16,
                                      DType::kFloat8E4M3, DType::kFloat8E5M2};

Elements ElementsOf(const Tensor& tensor) { return {tensor.dtype(), tensor.bytes().data()}; }

Errors MeasureValues(const Values& expected, const Values& actual, const Tolerance& tolerance = {},
                     DType dtype = DType::kFloat32) {
  return Measure(ElementsOf(VectorOf(expected, dtype)), ElementsOf(VectorOf(actual, dtype)),
                 std::ssize(expected), tolerance);
}

// Runs `check` with each instruction set that this processor has.
void OnEveryTarget(const std::function<void()>& check) {
  for (int64_t left = hwy::SupportedTargets(); left != 0; left &= left - 1) {
    const int64_t target = left & -left;
    if ((target & (HWY_SSSE3 | HWY_SSE4)) != 0) continue;
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

// Pairs that are equal, a step apart or at the edge of the tolerance; one in `rarity` is special.
std::pair<Tensor, Tensor> DrawPairs(std::mt19937_64& random, const Tolerance& tolerance) {
  const Values specials = {0.0, -0.0, NAN, HUGE_VAL, -HUGE_VAL, 1e-45, -1e-39, 6e-8, 3e38, 65504};
  const auto pick = [&](const auto& all) { return all[random() % all.size()]; };
  const int64_t size = pick(Shape{1, 63, 65, 700, 2100, 5000});
  const uint64_t rarity = pick(Shape{2, 500, 100'000});
  const double scale = pick(Values{1, 1, 1e-5, 1e-38, 1e37});
  const double reach = pick(Values{0.3, 1, 3});
  Tensor expected(pick(kKernelDTypes), {size});
  Tensor actual(random() % 2 == 0 ? expected.dtype() : pick(kKernelDTypes), {size});
  for (int64_t i = 0; i < size; ++i) {
    expected.Set(
        i, random() % rarity == 0 ? pick(specials) : std::normal_distribution()(random) * scale);
    const double want = expected.At(i).real();
    const double edge = tolerance.atol + std::max(tolerance.rtol, 1e-7) * std::abs(want);
    const double nearby = want + pick(Values{0, 1, -1, 0.5}) * edge * reach;
    actual.Set(i, random() % rarity == 0 ? pick(specials) : nearby);
  }
  return {expected, actual};
}

void ExpectAsSlowly(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance,
                    const Errors& slow) {
  const Errors fast = Measure(ElementsOf(expected), ElementsOf(actual), expected.size(), tolerance);
  EXPECT_EQ(fast.count, slow.count);
  EXPECT_EQ(fast.first, slow.first);
  for (const auto worst : {&Errors::absolute, &Errors::relative}) {
    if (fast.*worst == slow.*worst) continue;
    const int64_t index = (fast.*worst).index;
    const auto alone = [&](const Tensor& tensor) {
      return Tensor(tensor.dtype(), {1}, tensor.Block(index, 1));
    };
    const Errors own = MeasureSlowly(alone(expected), alone(actual), tolerance);
    EXPECT_EQ((own.*worst).error, (fast.*worst).error);
    EXPECT_GE((fast.*worst).error * (1 + 1e-6), (slow.*worst).error);
  }
  EXPECT_TRUE(fast.ulp == slow.ulp) << fast.ulp.error << " " << slow.ulp.error;
  EXPECT_NEAR(fast.tolerance_used, slow.tolerance_used, 1e-5);
}

TEST(Kernels, MeasureAsTheSlowVersionDoes) {
  const std::vector<Tolerance> tolerances = {
      {}, {0x1p-6, 0}, {1.6e-2, 1e-5}, {1.3e-6, 1e-5}, {0, 0.25}, {1e-40, 1e-44}, {1e35, 0}};
  int accepted = 0;
  int refused = 0;
  for (int seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const Tolerance& tolerance = tolerances[seed % tolerances.size()];
    const std::pair<Tensor, Tensor> pair = DrawPairs(random, tolerance);
    const Errors slow = MeasureSlowly(pair.first, pair.second, tolerance);
    accepted += slow.count == 0 && slow.tolerance_used > 0 ? 1 : 0;
    refused += slow.count > 0 ? 1 : 0;
    OnEveryTarget([&] { ExpectAsSlowly(pair.first, pair.second, tolerance, slow); });
  }
  EXPECT_GT(accepted, 10);
  EXPECT_GT(refused, 100);
}

TEST(Kernels, WidenEveryBitPatternAsTheSlowVersionDoes) {
  std::string bytes(2 << 16, '\0');
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<char>(i % 2 == 0 ? i / 2 : i / 512);
  for (const DType dtype : kKernelDTypes) {
    const Tensor all(dtype, {std::ssize(bytes) / Info(dtype).size_bytes}, bytes);
    const Values slow = ValuesOf(all);
    const NonFinite counts = CountNonFiniteSlowly(all);
    const auto same = [](double a, double b) {
      return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
    };
    OnEveryTarget([&] {
      const Values fast = Decode(ElementsOf(all), all.size());
      EXPECT_TRUE(std::equal(slow.begin(), slow.end(), fast.begin(), same)) << Info(dtype).name;
      EXPECT_TRUE(CountNonFinite(ElementsOf(all), all.size()) == counts) << Info(dtype).name;
    });
  }
}

TEST(Measure, CountsStepsAcrossZeroAndBinades) {
  EXPECT_EQ(MeasureValues({-0x1p-149}, {0x1p-148}).ulp.error, 3);
  EXPECT_EQ(MeasureValues({1 - 0x1p-8}, {1 + 0x1p-7}, {}, DType::kBFloat16).ulp.error, 2);
  EXPECT_EQ(MeasureValues({1 - 0x1p-53}, {1 + 0x1p-52}, {}, DType::kFloat64).ulp.error, 2);
}

TEST(Measure, NoToleranceAcceptsAnInfinityOrANanForANumber) {
  const Errors errors = MeasureValues({HUGE_VAL, 1, HUGE_VAL, NAN, HUGE_VAL},
                                      {1, NAN, -HUGE_VAL, NAN, HUGE_VAL}, {1e30, 1e30});
  EXPECT_EQ(errors.count, 3);
}

}  // namespace
}  // namespace shardcheck
