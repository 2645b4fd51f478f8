#include "properties/plan/checks.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

TEST(CheckTolerances, AnOutputIsAsPreciseAsTheCoarsestWeight) {
  const Report outputs({HoldWhole("logits", VectorOf({1}))});
  const auto rtol_with = [&](DType weight) {
    const State source = {{"fine", VectorOf({1})}, {"other", VectorOf({1}, weight)}};
    return CheckTolerances({.precision = Check::Precision::kOutput}, outputs, source, {})
        .at("logits")
        .rtol;
  };
  EXPECT_EQ(rtol_with(DType::kInt64), 1.3e-6);
  EXPECT_EQ(rtol_with(DType::kBFloat16), 1.6e-2);
}

}  // namespace
}  // namespace shardcheck
