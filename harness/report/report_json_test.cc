#include "harness/report/report_json.h"

#include "tests/unit/expect.h"
#include "tests/unit/runs.h"

namespace shardcheck {
namespace {

Json JsonOfResults(const std::vector<PropertyResult>& results, RunReport start = {}) {
  return ParseJson(ReportJson(ReportOfResults(results, std::move(start))));
}

TEST(JsonReport, HasEveryFieldThatScriptsRelyOn) {
  const Json promised = ParseJson(R"({
    "format": 1, "verdict": "disagree", "seconds": 4.5, "environment": {"torch": "2.9"},
    "cases": {"compared": 10, "split": 6},
    "findings": [{"subject": "tile", "property": "load", "kind": "values", "keys": ["w"],
                  "ranks": [1], "message": "w: holds zeros",
                  "case": {"world": 2, "params": {"rows": 3}},
                  "replay": "out/case.json", "repro": "out/repro.py"}]})")
                            .flatten();
  const Json report = JsonOfResults({PassingResult("other"), FailingResult()},
                                    {.environment = {{"torch", "2.9"}}, .seconds = 4.5})
                          .flatten();
  for (const auto& field : promised.items()) {
    EXPECT_EQ(Dump(report.value(field.key(), Json())), Dump(field.value())) << field.key();
  }
}

TEST(JsonReport, AKnownBugIsListedApartFromFindings) {
  PropertyResult result = FailingResult();
  std::swap(result.known, result.failures);
  result.known[0].known = KnownBug{.id = "upstream"};
  const Json report = JsonOfResults({result});
  EXPECT_EQ(Dump(report.at("findings")), "[]");
  EXPECT_TRUE(report.at("known").at(0).at("id") == "upstream");
}

TEST(JsonReport, AFlakyFailureHasItsOwnKind) {
  PropertyResult result = FailingResult();
  result.failures[0].flaky = true;
  EXPECT_TRUE(JsonOfResults({result}).at("findings").at(0).at("kind") == "flaky");
}

TEST(JsonReport, StaysJsonWhenAnErrorIsNotUtf8) {
  EXPECT_TRUE(JsonOfResults({}, {.error = "bad \xFF"}).at("error") == "bad \uFFFD");
}

class ReportFile : public testing::Test {
 protected:
  RunReport Read(const Json& document) {
    WriteFile(scratch_.path() / "r.json", Dump(document));
    return ReadReport(scratch_.path() / "r.json");
  }

  ScratchFolder scratch_;
  Json written_ =
      JsonOfResults({PassingResult("other"), FailingResult()},
                    {.gaps = {"no GPU"}, .skipped = {"slow"}, .shard = {{2, 3}}, .gated = true});
};

TEST_F(ReportFile, IsWrittenAgainAsItWasRead) {
  written_["findings"][0]["of_a_later_release"] = 1;
  EXPECT_EQ(ReportJson(Read(written_)), Dump(written_, 1) + "\n");
}

TEST_F(ReportFile, HasTheVerdictOfItsFindingsWhateverItClaims) {
  written_["verdict"] = "agree";
  EXPECT_EQ(Read(written_).conclusion().exit, kExitFinding);
}

TEST_F(ReportFile, IsRefusedWithoutAFieldThatCouldMakeItFail) {
  for (const std::string field : {"findings", "unchecked", "checks"}) {
    Json document = written_;
    document.erase(field);
    EXPECT_REFUSED("it has no \"" + field, Read(document));
  }
  written_["findings"] = Json::object();
  EXPECT_REFUSED("r.json is not a usable report", Read(written_));
}

}  // namespace
}  // namespace shardcheck
