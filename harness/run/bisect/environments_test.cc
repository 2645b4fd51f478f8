#include "harness/run/bisect/environments.h"

#include "harness/core/base/text.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

class EnvironmentCache : public testing::Test {
 protected:
  fs::path Provide(const std::string& version) {
    const std::string command = "cd " + ShellWord(scratch_.path().string()) +
                                " && echo {version} >>installs && mkdir {dir} {dir}/bin && "
                                "touch {python} && test ! -e killed";
    return ProvideEnvironment({.command = command, .cache = scratch_.path() / "mon caché"},
                              version);
  }
  std::string Installs() const { return ReadFile(scratch_.path() / "installs"); }

  ScratchFolder scratch_;
};

TEST_F(EnvironmentCache, InstallsEachVersionOnceAndKeepsItsTextFromTheShell) {
  EXPECT_EQ(Provide("1; {dir}"), Provide("1; {dir}"));
  const fs::path dotted = Provide("1.0");
  EXPECT_NE(dotted, Provide("1_0"));
  EXPECT_EQ(Installs(), "1; {dir}\n1.0\n1_0\n");
}

TEST_F(EnvironmentCache, AnInstallThatDidNotFinishIsDoneAgainFromNothing) {
  WriteFile(scratch_.path() / "killed", "");
  EXPECT_THROW(Provide("1"), Unavailable);
  fs::remove(scratch_.path() / "killed");
  EXPECT_TRUE(fs::exists(Provide("1")));
  EXPECT_EQ(Installs(), "1\n1\n");
}

}  // namespace
}  // namespace shardcheck
