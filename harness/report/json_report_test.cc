#include "harness/report/json_report.h"

#include "tests/unit/expect.h"
#include "tests/unit/runs.h"

namespace shardcheck {
namespace {

TEST(JsonReport, HasEveryFieldThatScriptsRelyOn) {
  const Json promised = ParseJson(R"({
    "format": 1, "verdict": "disagree", "seconds": 4.5, "environment": {"torch": "2.9"},
    "cases": {"compared": 10, "split": 6},
    "findings": [{"subject": "tile", "property": "load", "kind": "values", "keys": ["w"],
                  "ranks": [1], "message": "holds zeros",
                  "case": {"world": 2, "params": {"rows": 3}},
                  "replay": "out/case.json", "repro": "out/repro.py"}]})")
                            .flatten();
  const Json report = JsonReport({.environment = {{"torch", "2.9"}},
                                  .properties = {PassingResult("other"), FailingResult()},
                                  .seconds = 4.5})
                          .flatten();
  for (const auto& field : promised.items()) {
    EXPECT_EQ(Dump(report.value(field.key(), Json())), Dump(field.value())) << field.key();
  }
}

TEST(JsonReport, AKnownBugIsListedApartFromFindings) {
  PropertyResult result = FailingResult();
  std::swap(result.known, result.failures);
  result.known[0].known = KnownBug{.id = "upstream"};
  const Json report = JsonReport({.properties = {result}});
  EXPECT_EQ(Dump(report.at("findings")), "[]");
  EXPECT_TRUE(report.at("known").at(0).at("id") == "upstream");
}

TEST(JsonReport, AFlakyFailureHasItsOwnKind) {
  PropertyResult result = FailingResult();
  result.failures[0].flaky = true;
  EXPECT_TRUE(JsonReport({.properties = {result}}).at("findings").at(0).at("kind") == "flaky");
}

TEST(JsonReport, StaysJsonWhenAnErrorIsNotUtf8) {
  EXPECT_TRUE(ParseJson(Dump(JsonReport({.error = "bad \xFF"}))).at("error") == "bad \uFFFD");
}

}  // namespace
}  // namespace shardcheck
