#include "harness/run/suite.h"

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

class SuiteFile : public testing::Test {
 protected:
  Suite Read(const std::string& text) {
    WriteFile(folder_ / "subjects.py", "");
    WriteFile(folder_ / "suite.toml", text);
    return ReadSuite(folder_ / "suite.toml");
  }
  Suite ReadWithCheck(const std::string& line) {
    return Read("format = 1\n[[check]]\nsubjects = ['subjects.py']\n" + line);
  }

  ScratchFolder scratch_;
  fs::path folder_ = scratch_.path() / "mes modèles";
};

TEST_F(SuiteFile, ACheckOverridesDefaultsButAddsConditions) {
  const Suite suite = Read(
      "\xEF\xBB\xBF"
      "format = 1\r\ncases = 7\r\nworld = [1, 2]\r\nwhen = ['gpus>=0']\r\n[[check]]\r\n"
      "subjects = ['subjects.py::a']\r\nworld = [3]\r\nwhen = ['torch>=2']\r\ntime = 5\r\n");
  const SuiteCheck& check = suite.checks.at(0);
  EXPECT_EQ(check.request.targets, std::vector{(folder_ / "subjects.py::a").string()});
  EXPECT_EQ(check.title, "subjects.py::a");
  EXPECT_EQ(check.request.cases, 7);
  EXPECT_EQ(check.request.time_seconds, 5);
  EXPECT_EQ(check.request.worlds, std::vector{3});
  EXPECT_EQ(check.when.size(), 2);
}

TEST_F(SuiteFile, WhatIsGivenOutranksASuiteEvenIfItIsTheDefault) {
  const SuiteCheck check =
      ReadWithCheck("seed = 5\ntimeout = 9\nworld = [3]\nranks = 'gloo'").checks.at(0);
  const Request own = RequestFor(check, {}, 1);
  EXPECT_EQ(own.seed(), 5U);
  EXPECT_EQ(own.timeout().count(), 9);
  EXPECT_TRUE(own.replays_saved);
  const Request given =
      RequestFor(check, {.worlds = {2}, .given_seed = 0, .timeout_seconds = 60}, 1);
  EXPECT_EQ(given.seed(), 0U);
  EXPECT_EQ(given.timeout().count(), 60);
  EXPECT_EQ(given.worlds, std::vector{2});
  EXPECT_EQ(given.ranks, "gloo");
}

TEST_F(SuiteFile, RequirementsAndTolerancesAddUp) {
  const SuiteCheck check =
      ReadWithCheck("require = ['split']\ntolerances = ['*=1,1']").checks.at(0);
  const Request request = RequestFor(
      check,
      {.requirements = Requirements::Parse("cuda"), .tolerances = {ParseToleranceRule("w=0,2")}},
      1);
  EXPECT_TRUE(request.requirements.Has("split") && request.requirements.Has("cuda"));
  EXPECT_EQ(Dump(EncodeTolerances(request.tolerances)),
            Dump(EncodeTolerances({ParseToleranceRule("w=0,2"), ParseToleranceRule("*=1,1")})));
}

TEST_F(SuiteFile, AGivenBudgetReplacesBothOfTheChecksAndTimeIsShared) {
  const SuiteCheck check = ReadWithCheck("cases = 7\ntime = 5").checks.at(0);
  EXPECT_FALSE(RequestFor(check, {.cases = 2}, 1).time_seconds);
  const Request timed = RequestFor(check, {.time_seconds = 12}, 3);
  EXPECT_EQ(timed.time_seconds, 4);
  EXPECT_FALSE(timed.cases);
}

TEST_F(SuiteFile, AMistakeGetsItsLineAndASuggestion) {
  EXPECT_REFUSED("suite.toml:4: unknown key 'worlds'; did you mean 'world'?",
                 ReadWithCheck("worlds = [1]"));
  EXPECT_REFUSED(":4: 'cases' takes a whole number", ReadWithCheck("cases = '5'"));
  EXPECT_REFUSED(":4: 'world' takes a list: world = [1, 2]", ReadWithCheck("world = 2"));
  EXPECT_REFUSED(":4: 'time' takes a positive", ReadWithCheck("time = nan"));
  EXPECT_REFUSED(":4: unknown property 'lode'", ReadWithCheck("properties = ['lode']"));
  EXPECT_REFUSED(":4: unknown requirement 'tpu'", ReadWithCheck("require = ['tpu']"));
  EXPECT_REFUSED("suite.toml:4:", ReadWithCheck("cases = "));
  EXPECT_REFUSED(":4: 'reason' is missing", ReadWithCheck("[[expected_failure]]\nsubject = 'a'"));
  EXPECT_REFUSED("did you mean 'subjects.py'?",
                 Read("format = 1\n[[check]]\nsubjects = ['subject.py']"));
  EXPECT_REFUSED("write 'check' as [[check]]", Read("format = 1\n[check]"));
  EXPECT_REFUSED(":3: a target starts with a file",
                 Read("format = 1\n[[check]]\nsubjects = ['::a']"));
  EXPECT_REFUSED("add name", ReadWithCheck("[[check]]\nsubjects = ['subjects.py']"));
}

TEST_F(SuiteFile, NeedsAFormatThatItKnowsAndACheck) {
  EXPECT_REFUSED("add format = 1", Read(""));
  EXPECT_REFUSED("a later shardcheck", Read("format = 2\nnovelty = 1"));
  EXPECT_REFUSED("there is no check", Read("format = 1"));
}

}  // namespace
}  // namespace shardcheck
