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
  EXPECT_EQ(check.subjects, std::vector{(folder_ / "subjects.py::a").string()});
  EXPECT_EQ(check.title, "subjects.py::a");
  EXPECT_EQ(check.cases, 7);
  EXPECT_EQ(check.time_seconds, 5);
  EXPECT_EQ(check.worlds, "3");
  EXPECT_EQ(check.when.size(), 2);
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
