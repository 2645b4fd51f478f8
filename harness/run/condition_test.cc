#include "harness/run/condition.h"

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

class SourceBuild : public Interpreter {
  bool Has(const std::string& name) override { return name == "torch.new"; }
  bool Works(const std::string& capability) override { return capability == "ddp"; }
  std::optional<std::string> VersionOf(const std::string& package) override {
    if (package == "absent") return std::nullopt;
    return package == "torch" ? "2.4.0a0+git1234abc" : "";
  }
  int Gpus() override { return 0; }
};

Answer OnSourceBuild(const std::vector<std::string>& texts) {
  std::vector<Condition> conditions;
  conditions.reserve(texts.size());
  for (const std::string& text : texts) conditions.push_back(ParseCondition(text));
  SourceBuild interpreter;
  return Evaluate(conditions, interpreter);
}

TEST(Condition, HoldsWhereAProbeOrTheNumbersTell) {
  EXPECT_EQ(OnSourceBuild({"has torch.new", "not has torch.old", "works ddp", "not works fsdp2",
                           "torch >= 2.3", "torch<2.5", "torch!=2.3.1", "gpus==0", "gpus<=1"})
                .holds,
            true);
  for (const char* text : {"has torch.old", "torch>2.5", "gpus>=1", "absent>=1", "gpus<0"}) {
    EXPECT_EQ(OnSourceBuild({text}).holds, false) << text;
  }
}

TEST(Condition, IsUnknownRatherThanGuessed) {
  for (const char* text : {"torch>=2.4.0.dev20240606", "not torch>=2.4", "unversioned>=1"}) {
    const Answer answer = OnSourceBuild({text});
    EXPECT_EQ(answer.holds, std::nullopt) << text;
    EXPECT_THAT(answer.reason, HasSubstr("unknown"));
  }
}

TEST(Condition, AProbeThatFailsOutweighsAnUnknownVersion) {
  EXPECT_EQ(OnSourceBuild({"torch>=2.4", "has torch.old"}).holds, false);
}

TEST(Condition, OtherTextIsRefused) {
  for (const char* text : {"torch", "torch=2.4", "torch>=", ">=2", "has ", "has a>=1"}) {
    EXPECT_REFUSED("is not a condition", ParseCondition(text));
  }
  EXPECT_REFUSED("fsdp3", ParseCondition("works fsdp3"));
}

}  // namespace
}  // namespace shardcheck
