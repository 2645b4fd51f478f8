#include "harness/judge/keys.h"

#include "harness/judge/wording.h"
#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

// Keys with the same address are tied.
Report ReportAt(const std::vector<std::pair<std::string, uint64_t>>& addresses) {
  std::vector<Holding> holdings;
  for (const auto& [key, address] : addresses)
    holdings.push_back(ParameterOf(key, VectorOf({1}), address));
  return Report(holdings);
}

TEST(CompareKeys, NamesMissingAndExtraKeysAndTheRankThatHasThem) {
  const Report expected = ReportAt({{"a", 1}, {"b", 2}});
  const Report wrong = ReportAt({{"a", 1}, {"c", 2}});
  const Finding finding = CompareKeys(expected, {{0, &expected}, {1, &wrong}}, "state").value();
  EXPECT_EQ(finding.keys, (Names{"b", "c"}));
  EXPECT_EQ(finding.ranks, Ranks{1});
}

TEST(CompareKeys, TheCodeTellsAMissingFromAnExtraAndAMisnamedKey) {
  const auto code_of = [](const Report& held) {
    return Name(CompareKeys(ReportAt({{"a", 1}, {"b", 2}}), {{0, &held}}, "state").value().code);
  };
  EXPECT_EQ(code_of(ReportAt({{"a", 1}})), "key_missing");
  EXPECT_EQ(code_of(ReportAt({{"a", 1}, {"b", 2}, {"c", 3}})), "key_unexpected");
  EXPECT_EQ(code_of(ReportAt({{"a", 1}, {"c", 3}})), "key_misnamed");
}

TEST(CompareKeys, AWrappersPrefixIsNamedAndNeverStripped) {
  const Report wrapped = ReportAt({{"module.a", 1}, {"module.b", 2}});
  EXPECT_THAT(Explain(CompareKeys(ReportAt({{"a", 1}, {"b", 2}}), {{0, &wrapped}}, "state").value())
                  .message,
              HasSubstr("'module' is left in 2 keys"));
}

TEST(CompareKeys, AKeyThatTheShardingRemovedIsNotTheLoadsFault) {
  const Report expected = ReportAt({{"a", 1}, {"b", 2}});
  const Report stage = ReportAt({{"a", 1}});
  EXPECT_FALSE(CompareKeys(expected, {{0, &stage, &stage}}, "model"));
  EXPECT_TRUE(CompareKeys(expected, {{0, &stage, &expected}}, "model"));
}

TEST(CompareTies, FindsBrokenAndInventedTiesWhateverTheAddresses) {
  const Report tied = ReportAt({{"a", 1}, {"b", 1}});
  const Report separate = ReportAt({{"a", 1}, {"b", 2}});
  EXPECT_EQ(CompareTies(tied, {{0, &separate}}).value().keys, (Names{"a", "b"}));
  EXPECT_EQ(CompareTies(separate, {{0, &tied}}).value().keys, (Names{"a", "b"}));
  EXPECT_FALSE(CompareTies(ReportAt({{"a", 7}, {"b", 7}}), {{0, &tied}}));
}

TEST(CompareTies, ATieBrokenBeforeTheLoadIsLaidToTheSharding) {
  const Report tied = ReportAt({{"a", 1}, {"b", 1}});
  const Report separate = ReportAt({{"a", 1}, {"b", 2}});
  const Report before = ReportAt({{"a", 3}, {"b", 4}});
  EXPECT_EQ(CompareTies(tied, {{0, &separate, &before}}).value().step, "shard");
  EXPECT_EQ(CompareTies(tied, {{0, &separate, &tied}}).value().step, "");
}

TEST(CompareTies, EmptyShardsProveNothing) {
  const Report empty = ReportAt({{"a", 0}, {"b", 0}});
  EXPECT_FALSE(CompareTies(ReportAt({{"a", 1}, {"b", 1}}), {{0, &empty}}));
}

}  // namespace
}  // namespace shardcheck
