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
      .code = Code::kRaised,
      .step = "load",
      .error_type = "KeyError",
      .details = {Whereabouts{.error_type = "KeyError", .error_text = "no bias here"}}};
  EXPECT_TRUE(symptom.Matches(finding, {"fsdp2", "meta", "tied"}));
  EXPECT_FALSE(symptom.Matches(finding, {"fsdp2", "meta"}));
  std::vector<Finding> others(4, finding);
  others[0].code = Code::kCrashed;
  others[1].step = others[2].error_type = "other";
  others[3].details = {Whereabouts{.error_type = "KeyError", .error_text = "other"}};
  for (const Finding& other : others) EXPECT_FALSE(symptom.Matches(other, {"meta", "tied"}));
}

TEST(KnownBugs, ACodeIsNarrowerThanItsKindAndImpliesIt) {
  const Symptom by_code = ParseSymptomText("code = 'never_loaded'").at(0).symptoms.at(0);
  const Symptom by_kind = ParseSymptomText("kind = 'values'").at(0).symptoms.at(0);
  EXPECT_TRUE(by_code.Matches({.code = Code::kNeverLoaded}, {}));
  EXPECT_FALSE(by_code.Matches({.code = Code::kWrongValues}, {}));
  EXPECT_TRUE(by_kind.Matches({.code = Code::kWrongValues}, {}));
  EXPECT_REFUSED("'never_laoded'", ParseSymptomText("code = 'never_laoded'"));
  EXPECT_REFUSED("not 'keys'", ParseSymptomText("code = 'never_loaded'\nkind = 'keys'"));
  EXPECT_REFUSED("'flaky'", ParseSymptomText("code = 'flaky'"));
}

TEST(KnownBugs, AListThatQuotesOurWordingStillMatches) {
  const Symptom symptom =
      ParseSymptomText("kind = 'keys'\nmessage = \"rank 0 lacks 'bias'\"").at(0).symptoms.at(0);
  EXPECT_TRUE(
      symptom.Matches({.code = Code::kKeyMissing, .details = {WrongKeys{0, {"bias"}, {}}}}, {}));
}

TEST(KnownBugs, AnEmptyCollectiveIsMatchedOnTheCallItself) {
  const Symptom symptom =
      ParseSymptomText("kind = 'hang'\nempty_collective = 'all_gather'").at(0).symptoms.at(0);
  const auto matches = [&](const std::string& op, int64_t count) {
    return symptom.Matches({.code = Code::kDeadlock,
                            .details = {Whereabouts{.waits_in = Call{.op = op, .count = count}}}},
                           {});
  };
  EXPECT_TRUE(matches("all_gather", 0));
  EXPECT_FALSE(matches("all_gather", 1));
  EXPECT_FALSE(matches("barrier", 0));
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
