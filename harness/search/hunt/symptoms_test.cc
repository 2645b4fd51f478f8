#include "harness/search/hunt/symptoms.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

Failure SymptomOf(Code code, const std::map<std::string, std::string>& options) {
  Failure failure = {.smallest = SampleCase("optimizer")};
  failure.smallest.options = options;
  failure.attempt.verdict = Verdict::Of({.code = code, .step = "load_optimizer"});
  return failure;
}

TEST(GroupSymptoms, KeepsThePlainestOfThoseWithOneTrigger) {
  const std::vector<Failure> groups = GroupSymptoms(
      {SymptomOf(Code::kWrongShape, {{"groups", "empty_last"}, {"target", "stepped"}}),
       SymptomOf(Code::kKeyMissing, {{"groups", "empty_last"}}),
       SymptomOf(Code::kKeyMissing, {{"scheduler", "yes"}}),
       SymptomOf(Code::kWrongObject, {{"groups", "empty_first"}})},
      Subject());
  ASSERT_EQ(groups.size(), 2);
  EXPECT_EQ(groups[0].code(), Code::kKeyMissing);
  EXPECT_EQ(groups[0].other_symptoms.size(), 2);
  EXPECT_TRUE(groups[1].other_symptoms.empty());
}

TEST(GroupSymptoms, AFailureThatNeedsNothingTakesInNoOtherKind) {
  EXPECT_EQ(
      GroupSymptoms({SymptomOf(Code::kKeyMissing, {}), SymptomOf(Code::kWrongShape, {})}, Subject())
          .size(),
      2);
}

}  // namespace
}  // namespace shardcheck
