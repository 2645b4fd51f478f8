#include "harness/report/terminal.h"

#include "tests/unit/expect.h"
#include "tests/unit/runs.h"

namespace shardcheck {
namespace {

TEST(Terminal, AFailureShowsItsCaseItsExplanationAndHowToReplayIt) {
  const std::string text = RenderProperty(FailingResult(), {{"torch", "2.9"}}, /*colour=*/false);
  for (const char* phrase : {"FAIL tile", "torch 2.9", "rows=3", "world=4", "holds zeros",
                             "shardcheck replay out/case.json"}) {
    EXPECT_THAT(text, HasSubstr(phrase));
  }
}

TEST(Terminal, AUsersTextCannotSteerTheTerminalOrForgeALine) {
  const std::string hostile = "\x1b[2J\r\nagree";
  PropertyResult result = FailingResult();
  result.subject = hostile;
  result.notes = {hostile};
  result.inconclusive = {{SampleCase(), hostile}};
  result.failures[0].smallest.model.params["name"] = hostile;
  result.failures[0].attempt.verdict.finding.details = {BadShards{hostile, hostile}};
  const std::string text = RenderProperty(result, {{"torch", hostile}}, /*colour=*/false) +
                           RenderSummary(ReportOfResults({result}), /*colour=*/false);
  for (const char* raw : {"\x1b", "\r", "\nagree"}) EXPECT_THAT(text, Not(HasSubstr(raw)));
  EXPECT_THAT(text, HasSubstr("\\x1b[2J"));
}

TEST(Terminal, APropertyThatComparedNothingIsNotMarkedOk) {
  EXPECT_TRUE(RenderProperty(PassingResult(), Json::object(), false).starts_with("ok"));
  EXPECT_FALSE(RenderProperty({.subject = "tile"}, Json::object(), false).starts_with("ok"));
}

}  // namespace
}  // namespace shardcheck
