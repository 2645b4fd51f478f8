#include "harness/protocol/case.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

Case DecodeWith(const char* field, const Json& value) {
  Json encoded = EncodeCase(SampleCase());
  encoded[field] = value;
  return Decoding("case.json", "case", [&] { return DecodeCase(encoded); });
}

TEST(CaseCodec, EveryFieldRoundTrips) {
  Case test_case = SampleCase("resize", "checkpoint+fsdp1");
  test_case.saved = {{{"rows", nullptr}}, ""};
  test_case.stacks.insert(test_case.stacks.begin(), {"layers.0", {"fsdp1", "compile"}});
  test_case.meta = true;
  test_case.strict = false;
  test_case.data_seed = UINT32_MAX;
  EXPECT_EQ(DecodeCase(ParseJson(Dump(EncodeCase(test_case)))), test_case);
}

TEST(CaseCodec, SavedParamsAppearOnlyWhereTheyDiffer) {
  EXPECT_FALSE(EncodeCase(SampleCase()).contains("saved_params"));
  EXPECT_THAT(DescribeBuilds(DecodeWith("saved_params", {{"rows", 5}})), HasSubstr("rows=5->3"));
}

TEST(CaseCodec, RefusesNumbersOutOfRange) {
  for (const char* world : {"0", "65537", "2.5", "\"2\"", "4294967298", "18446744073709551615"}) {
    EXPECT_REFUSED("world", DecodeWith("world", ParseJson(world))) << world;
  }
  EXPECT_REFUSED("data_seed", DecodeWith("data_seed", -1));
}

TEST(CaseCodec, RefusesUnknownNamesAndWrongTypes) {
  EXPECT_REFUSED("'half'", DecodeWith("dtype", "half"));
  EXPECT_REFUSED("'lazy'", DecodeWith("init", "lazy"));
  EXPECT_REFUSED("'zero3'", DecodeWith("shard", "zero3"));
  EXPECT_REFUSED("params", DecodeWith("params", 3));
  EXPECT_REFUSED("case.json", DecodeWith("strict", "yes"));
}

TEST(CaseCodec, RefusesAStackThatShardsOrWrapsTwice) {
  EXPECT_REFUSED("more than one", DecodeWith("shard", "fsdp2+ddp"));
  EXPECT_REFUSED("twice", DecodeWith("shard", "compile+fsdp2+compile"));
}

}  // namespace
}  // namespace shardcheck
