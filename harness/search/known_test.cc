#include "harness/search/known.h"

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

std::vector<KnownBug> ParseSymptomText(const std::string& fields) {
  return ParseKnownBugs("format = 1\n[[bug]]\nid = 'b'\ntitle = 't'\n[[bug.symptom]]\n" + fields,
                        "bugs.toml");
}

TEST(KnownBugs, EveryFieldOfASymptomMustMatch) {
  const Symptom symptom = ParseSymptomText(
                              "kind = 'raised'\nstep = 'load'\nexception = 'KeyError'\n"
                              "message = 'bias'\nfeatures = ['tied', 'meta']")
                              .at(0)
                              .symptoms.at(0);
  const Finding finding = {
      .kind = Kind::kRaised, .step = "load", .error_type = "KeyError", .message = "no bias here"};
  EXPECT_TRUE(symptom.Matches(finding, {"fsdp2", "meta", "tied"}));
  EXPECT_FALSE(symptom.Matches(finding, {"fsdp2", "meta"}));
  std::vector<Finding> others(4, finding);
  others[0].kind = Kind::kCrash;
  others[1].step = others[2].error_type = others[3].message = "other";
  for (const Finding& other : others) EXPECT_FALSE(symptom.Matches(other, {"meta", "tied"}));
}

TEST(KnownBugs, RefusesASymptomThatCouldMuteTooMuch) {
  EXPECT_REFUSED("'mesage'", ParseSymptomText("kind = 'keys'\nmesage = 'x'"));
  EXPECT_REFUSED("'kind'", ParseSymptomText("step = 'load'"));
  EXPECT_REFUSED("'step'", ParseSymptomText("kind = 'keys'\nstep = 3"));
  EXPECT_REFUSED("'features'", ParseSymptomText("kind = 'keys'\nfeatures = 'tied'"));
}

TEST(KnownBugs, RefusesAFileThatIsNoList) {
  EXPECT_REFUSED("line 6", ParseSymptomText("kind ="));
  EXPECT_REFUSED("'wrong'", ParseSymptomText("kind = 'wrong'"));
  EXPECT_REFUSED("format", ParseKnownBugs("format = 99", "bugs.toml"));
  EXPECT_REFUSED("bugs.toml",
                 ParseKnownBugs("format = 1\n[[bug]]\nid = 'b'\ntitle = 't'", "bugs.toml"));
}

TEST(KnownBugs, TheShippedListParsesWithDistinctIds) {
  ASSERT_NO_THROW(LoadKnownBugs(""));
  std::set<std::string> ids;
  for (const KnownBug& bug : LoadKnownBugs("")) EXPECT_TRUE(ids.insert(bug.id).second) << bug.id;
}

TEST(KnownBugs, NoneListsNothing) { EXPECT_TRUE(LoadKnownBugs("none").empty()); }

TEST(KnownBugs, RefusesASymptomThatCouldNeverMatch) {
  EXPECT_REFUSED("'tide'", ParseSymptomText("kind = 'keys'\nfeatures = ['tide']"));
  EXPECT_REFUSED("'fsdp'", ParseSymptomText("kind = 'keys'\nfeatures = ['fsdp>compile']"));
  EXPECT_REFUSED("'flaky'", ParseSymptomText("kind = 'flaky'"));
}

}  // namespace
}  // namespace shardcheck
