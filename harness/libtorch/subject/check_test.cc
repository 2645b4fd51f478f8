#include <cstdio>

#include "harness/core/base/files.h"
#include "harness/core/base/text.h"
#include "harness/libtorch/subject/test_subjects.h"
#include "shardcheck/gtest_subject.h"

namespace shardcheck::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;

class OnTwoRanks : public testing::Test {
 protected:
  void SetUp() override {
    if (SelectedRanks().world_max < 2) GTEST_SKIP() << "needs two ranks";
  }

  CheckResult Check(const std::string& name, CheckOptions options = {}) const {
    if (options.worlds.empty()) options.worlds = {2};
    options.cases = options.cases.value_or(5);
    options.out = out_.path();
    return CheckOnRanks(name, options);
  }

  CheckFinding FindingOf(const std::string& name, const CheckOptions& options = {}) const {
    const CheckResult result = Check(name, options);
    EXPECT_EQ(result.exit_code, 1);
    EXPECT_EQ(result.findings.size(), 1U) << result.problems;
    return result.findings.at(0);
  }

  ScratchFolder out_;
};

TEST(CorrectSubject, AgreesOnEveryPropertyAndWorld) {
  const CheckResult result = CheckOnRanks("table", {.cases = 40});
  EXPECT_EQ(result.exit_code, 0) << result.problems;
  EXPECT_EQ(result.compared, 4 * 40);
  EXPECT_EQ(result.by_world.size(), SelectedRanks().worlds.size());
  EXPECT_TRUE(SelectedRanks().worlds.back() == 1 || result.empty_shard > 0);
}

TEST(CorrectSubject, MayResizeAndRefuse) { EXPECT_TRUE(SubjectAgrees("tiles", {.cases = 30})); }

TEST(LoadToTheCpu, IsWrongOnlyOnAGpu) {
  const ScratchFolder out;
  const CheckResult result = CheckOnRanks(
      "loads_to_cpu", {.properties = "load", .worlds = {1}, .cases = 1, .out = out.path()});
  ASSERT_EQ(result.exit_code, SelectedRanks().cuda ? 1 : 0) << result.problems;
  for (const CheckFinding& finding : result.findings)
    EXPECT_THAT(finding.message, HasSubstr("left them on cpu"));
}

TEST_F(OnTwoRanks, WhereSeesTheWorld) {
  const CheckResult result = Check("even_only", {.cases = 20});
  EXPECT_EQ(result.exit_code, 0) << result.problems;
  EXPECT_EQ(result.split, 20);
}

TEST_F(OnTwoRanks, PartsWithoutLayoutsAreTraced) {
  const CheckResult result = Check("traced");
  EXPECT_EQ(result.exit_code, 0) << result.problems;
  EXPECT_EQ(result.split, 5);
  EXPECT_THAT(FindingOf("traced_first_rows").message, HasSubstr("table[1:2] reaches no rank"));
}

TEST_F(OnTwoRanks, ALoadThatDoesNothingIsWrongEvenOnOneRank) {
  const CheckFinding finding = FindingOf("loads_nothing", {.worlds = {1, 2}});
  EXPECT_EQ(finding.smallest, "world=1 rows=1 columns=2 float32");
  EXPECT_THAT(finding.message, HasSubstr("still holds what it held before the load"));
}

TEST_F(OnTwoRanks, AWrongSaveIsFound) {
  const CheckFinding finding = FindingOf("saves_upside_down");
  EXPECT_EQ(finding.property, "save");
  EXPECT_THAT(finding.message, HasSubstr("should hold rows 0-1, but holds rows 1, 0"));
}

TEST_F(OnTwoRanks, ABrokenTieIsFound) { EXPECT_EQ(FindingOf("unties").kind, "tie"); }

TEST_F(OnTwoRanks, HolesAndOverlapsAreFindings) {
  const CheckFinding hole = FindingOf("leaves_a_hole");
  EXPECT_EQ(hole.kind, "layout");
  EXPECT_THAT(hole.message, HasSubstr("no rank holds element [2, 0]"));
  EXPECT_THAT(FindingOf("overlaps").message, HasSubstr("ranks 0 and 1 overlap at [1, 0]"));
}

TEST_F(OnTwoRanks, AnImpossibleMeshNamesItsKeyAndRank) {
  const CheckFinding finding = FindingOf("has_no_mesh");
  EXPECT_THAT(finding.ranks, ElementsAre(1));
  EXPECT_THAT(finding.message, AllOf(HasSubstr("'table'"), HasSubstr("mesh axis without ranks")));
}

TEST_F(OnTwoRanks, AcceptingWhatTheReferenceRefusesIsFound) {
  EXPECT_EQ(FindingOf("tiles_accept_any_width", {.cases = 20}).kind, "accepted");
}

TEST_F(OnTwoRanks, AnExceptionNamesItsRankAndNotThoseThatWait) {
  const CheckFinding finding = FindingOf("throws");
  EXPECT_EQ(finding.kind, "raised");
  EXPECT_THAT(finding.ranks, ElementsAre(1));
  EXPECT_THAT(finding.message, HasSubstr("std::out_of_range: no such shard"));
}

TEST_F(OnTwoRanks, AFailedAssertionNamesItsRank) {
  const CheckFinding finding = FindingOf("asserts");
  EXPECT_THAT(finding.ranks, ElementsAre(1));
  EXPECT_THAT(finding.message, AllOf(HasSubstr("test_subjects.h:"), HasSubstr("not this rank")));
}

TEST_F(OnTwoRanks, ACrashNamesItsRankStepAndLastCall) {
  const CheckFinding finding = FindingOf("crashes");
  EXPECT_EQ(finding.kind, "crash");
  EXPECT_THAT(finding.message, AllOf(HasSubstr("rank 1 ended with SIGABRT, in load"),
                                     HasSubstr("last collective: all_reduce of 2 float32")));
}

TEST_F(OnTwoRanks, ATimeOutIsNeitherAFindingNorAPass) {
  const CheckResult result = Check("never_returns", {.timeout = std::chrono::seconds(2)});
  EXPECT_EQ(result.exit_code, 3);
  EXPECT_THAT(result.problems, AllOf(HasSubstr("inconclusive"), HasSubstr("--timeout")));
}

TEST_F(OnTwoRanks, AnUnansweredCallIsNoDeadlockWhileNobodyWaits) {
  const CheckResult result = Check("dawdles", {.cases = 1});
  EXPECT_EQ(result.exit_code, 0) << result.problems;
}

using SimulatedRanks = OnTwoRanks;

TEST_F(SimulatedRanks, FindAMismatchThatGlooWouldAccept) {
  const CheckFinding finding = FindingOf("mixes_dtypes", {.worlds = {3}});
  EXPECT_THAT(finding.ranks, ElementsAre(2));
  EXPECT_THAT(finding.message, AllOf(HasSubstr("ranks 0-1: all_reduce (sum) of 2 float32"),
                                     HasSubstr("rank 2: all_reduce (sum) of 2 int32")));
}

TEST_F(SimulatedRanks, NameTheOneThatEndsTheProcess) {
  EXPECT_THAT(FindingOf("exits", {.cases = 1}).message,
              HasSubstr("rank 1 ended with exit code 7, in load"));
}

TEST_F(SimulatedRanks, BadInputIsNeverAPass) {
  const auto refusal = [&](const std::string& name, const CheckOptions& options = {}) {
    const CheckResult result = Check(name, options);
    EXPECT_EQ(result.exit_code, 2) << result.problems;
    EXPECT_THAT(result.findings, IsEmpty());
    return result.problems;
  };
  EXPECT_THAT(refusal("misspells_a_parameter"), HasSubstr("no parameter 'columns'"));
  EXPECT_THAT(refusal("absent"), HasSubstr("has no subject 'absent'"));
  EXPECT_THAT(refusal("table", {.worlds = {0}}), HasSubstr("not a world size"));
  EXPECT_THAT(refusal("table", {.cases = 0}), HasSubstr("above 0"));
  EXPECT_THAT(refusal("table", {.golden_dir = out_.path()}),
              HasSubstr("record it with: shardcheck golden record"));
  EXPECT_EQ(Check("throws", {.properties = "save"}).exit_code, 3);
}

TEST_F(SimulatedRanks, AFailedCheckFailsItsAssertionWithTheFinding) {
  const testing::AssertionResult agrees = SubjectAgrees("throws", {.cases = 5, .out = out_.path()});
  EXPECT_FALSE(agrees);
  EXPECT_THAT(agrees.message(), AllOf(HasSubstr("rank 1"), HasSubstr("shardcheck replay")));
}

// Runs the command, or any other program, in a folder of the test's own.
class Command : public testing::Test {
 protected:
  // Gives the output, and then the exit code.
  std::string Shell(const std::string& line) const {
    const std::string script = c10::str(
        "cd ", ShellWord(folder_.path().string()), "; shardcheck=", ShellWord(SHARDCHECK_COMMAND),
        "; program=", ShellWord(fs::read_symlink("/proc/self/exe").string()), "; ", line,
        " 2>&1; echo exit $?");
    const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(script.c_str(), "r"), pclose);
    std::string text;
    for (int c = 0; output && (c = std::fgetc(output.get())) != EOF;) text += static_cast<char>(c);
    return text;
  }

  ScratchFolder folder_;
};

TEST_F(Command, SavesACaseThatItAndTheReproScriptReplay) {
  const auto fails = AllOf(HasSubstr("FAIL overlaps · load: wrong layout"),
                           HasSubstr("sim on cpu, 2 ranks"), EndsWith("exit 1\n"));
  EXPECT_THAT(Shell(R"("$shardcheck" run "$program::overlaps" --ranks sim --world 2 --out o)"),
              fails);
  EXPECT_THAT(Shell(R"("$shardcheck" replay o/overlaps-load)"), fails);
  EXPECT_THAT(Shell("o/overlaps-load/repro.sh"), fails);
  EXPECT_THAT(Shell("sed -i s/overlaps/table/ o/overlaps-load/case.json; o/overlaps-load/repro.sh"),
              EndsWith("exit 0\n"));
}

TEST_F(Command, RecordsAndChecksGoldens) {
  EXPECT_THAT(Shell(R"("$shardcheck" golden record "$program::tiles" --ranks sim --dir g)"),
              EndsWith("exit 0\n"));
  EXPECT_THAT(Shell(R"("$shardcheck" golden check "$program::tiles" --require sim,split --dir g)"),
              EndsWith("exit 0\n"));
  EXPECT_THAT(Shell(R"("$shardcheck" golden record "$program::table" --ranks sim --dir g; )"
                    R"(mv g/table g/loads_nothing; )"
                    R"("$shardcheck" golden check "$program::loads_nothing" --ranks sim --dir g)"),
              AllOf(HasSubstr("still holds what it held"), HasSubstr("loads_nothing has no save"),
                    EndsWith("exit 1\n")));
}

TEST_F(Command, RefusesAProgramThatHasNoSubjects) {
  EXPECT_THAT(Shell(R"("$shardcheck" run /bin/true)"),
              AllOf(HasSubstr("/bin/true did not start as a C++ subject"), EndsWith("exit 2\n")));
}

TEST_F(Command, RefusesAMainThatDoesNotServe) {
  WriteFile(folder_.path() / "tests",
            "#!/bin/sh\nexec \"$PROGRAM\" --gtest_filter=CorrectSubject.* >/dev/null\n");
  EXPECT_THAT(Shell(R"(chmod +x tests; PROGRAM=$program "$shardcheck" run tests)"),
              AllOf(HasSubstr("must begin with shardcheck::ServeSubjects"), EndsWith("exit 2\n")));
}

TEST_F(Command, NeverFallsBackFromTheGpu) {
  EXPECT_THAT(Shell(R"(CUDA_VISIBLE_DEVICES= "$shardcheck" run "$program::table" --ranks nccl)"),
              AllOf(HasSubstr("needs a GPU"), EndsWith("exit 3\n")));
}

TEST_F(Command, LeavesNoRankAndNoFolderWhenItIsKilled) {
  // The ranks inherit descriptor 9, so `cat` ends only once the last of them has.
  EXPECT_THAT(Shell(R"(mkdir t; { TMPDIR=$PWD/t "$shardcheck" run "$program::never_returns" )"
                    R"(--world 2 --ranks gloo 9>&1 >/dev/null & driver=$!; )"
                    R"(until ls t/*/*/rank-1.log >/dev/null 2>&1 || ! kill -0 $driver; )"
                    R"(do sleep 0.05; done; kill -9 $driver; } | cat; rmdir t)"),
              "exit 0\n");
}

TEST(Params, RefuseEmptySpacesAndWrongTypes) {
  EXPECT_THROW(Ints(2, 1), std::invalid_argument);
  EXPECT_THROW(Choice({}), std::invalid_argument);
  const Params params({{"n", 2}, {"mode", "fused"}, {"bias", true}});
  EXPECT_EQ(params.Real("n"), 2.0);
  EXPECT_EQ(params.Text("mode"), "fused");
  EXPECT_TRUE(params.Flag("bias"));
  EXPECT_THROW(params.Int("mode"), std::invalid_argument);
}

}  // namespace
}  // namespace shardcheck::test
