#include "harness/report/render/render.h"

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

RunReport ReportOfMessage(const std::string& text) {
  const ReportedFinding finding = {
      .name = {.file = text}, .kind = "values", .keys = {text}, .message = text};
  return {.findings = {finding}, .gaps = {text}};
}

TEST(Render, MarkupInAMessageStaysText) {
  const RunReport report = ReportOfMessage("<script>\"&\x1b\xff\xEF\xBF\xBF");
  for (const std::string& page : {RenderJunit("diff", report), RenderHtml("diff", report)}) {
    EXPECT_THAT(page, HasSubstr("&lt;script&gt;&quot;&amp;"));
    for (const char* raw : {"<script", "\x1b", "\xff", "\xEF\xBF\xBF"})
      EXPECT_THAT(page, Not(HasSubstr(raw)));
  }
}

TEST(Render, AMessageCannotLeaveItsFenceOrItsBullet) {
  const std::string text = RenderMarkdown("diff", ReportOfMessage("```\n[a](b)"));
  EXPECT_THAT(text, HasSubstr("````text\n```\n[a](b)\n````\n"));
  EXPECT_THAT(text, HasSubstr("- \\`\\`\\` \\[a\\]\\(b\\)\n"));
}

TEST(Render, AMessageCannotStartAWorkflowCommand) {
  const std::string text = RenderAnnotations(ReportOfMessage("a,b\n::error::5%"));
  EXPECT_THAT(text, testing::StartsWith("::error file=a%2Cb%0A%3A%3Aerror%3A%3A5%25,title="));
  EXPECT_EQ(std::count(text.begin(), text.end(), '\n'), 2);
}

TEST(Render, JunitCountsAFindingAsAFailureAndAGapAsAnError) {
  EXPECT_THAT(RenderJunit("diff", ReportOfMessage("a")),
              HasSubstr(R"(tests="2" failures="1" errors="1")"));
}

TEST(Render, AHeatMapDrawsABorderOnlyBetweenRanks) {
  const std::string figure = RenderHeatMap({"w", {3, 1}, 3, 1, {0, 0, 2}, {0, 0, 1}});
  EXPECT_THAT(figure, HasSubstr(">rank 1</text>"));
  EXPECT_THAT(figure, HasSubstr("M60 84h64"));
  EXPECT_THAT(figure, Not(HasSubstr("M60 52h64")));
}

}  // namespace
}  // namespace shardcheck
