#include "harness/cli/choices.h"

#include "harness/core/base/text.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

std::string UnmetOnCpu(const std::string& list, const Tally& tally) {
  return Join(Requirements(list).Unmet({"gloo", "cpu"}, tally), "\n");
}

std::string BackendWith(int gpus, const std::string& required, const Options& options = {}) {
  const Backend backend =
      ChooseBackend(options, Requirements(required),
                    {{"torch", "2.9"}, {"gpus", gpus}, {"gloo", true}, {"nccl", true}});
  return backend.ranks + " " + backend.device;
}

std::vector<Target> TargetsOf(const Names& texts) { return ParseTargets({.targets = texts}); }

TEST(ParseWorlds, SortsAndDropsRepeats) {
  EXPECT_EQ(ParseWorlds("4, 2,4"), (Ranks{2, 4}));
  EXPECT_EQ(ParseWorlds(""), (Ranks{1, 2, 3, 4}));
}

TEST(ParseWorlds, RefusesWhatIsNoSize) {
  for (const char* list : {"0", "257", "2,", "2x", "-1"})
    EXPECT_REFUSED("world size", ParseWorlds(list)) << list;
}

TEST(ParseProperties, KeepsThoseNamedAndRefusesOthers) {
  EXPECT_EQ(ParseProperties("save,save").size(), 1U);
  EXPECT_REFUSED("'lod'", ParseProperties("save,lod"));
}

TEST(ParseTargets, AWholeFileAbsorbsItsNamedSubjects) {
  const ScratchFolder scratch;
  const std::string file = scratch.path() / "a.py";
  EXPECT_REFUSED(file, TargetsOf({file}));
  WriteFile(file, "");
  EXPECT_EQ(TargetsOf({file + "::x", file + "::y", file + "::x"}).at(0).subjects,
            (Names{"x", "y"}));
  EXPECT_EQ(TargetsOf({file + "::x", file, file + "::y"}).at(0).subjects, Names{});
}

TEST(ParseTargets, AnyOtherFileMustBeAProgramAndNeedsARunOfItsOwn) {
  const ScratchFolder scratch;
  const std::string program = scratch.path() / "subjects";
  WriteFile(program, "");
  EXPECT_REFUSED("or an executable", TargetsOf({program}));
  fs::permissions(program, fs::perms::owner_all);
  EXPECT_EQ(TargetsOf({program + "::x"}).at(0).file, program);
  WriteFile(program + ".py", "");
  EXPECT_REFUSED("need a run each", TargetsOf({program, program + ".py"}));
}

TEST(Requirements, AreMetOnlyByCasesThatRan) {
  const Tally tally = {.compared = 1, .by_world = {{2, 1}}};
  EXPECT_EQ(UnmetOnCpu("gloo,cpu,world>=2", tally), "");
  for (const char* list : {"nccl", "cuda", "split", "world>=3"}) {
    EXPECT_THAT(UnmetOnCpu(list, tally), HasSubstr(list));
  }
  EXPECT_THAT(UnmetOnCpu("gloo", {}), HasSubstr("gloo"));
}

TEST(Requirements, RefuseUnknownWords) {
  EXPECT_REFUSED("'world>2'", UnmetOnCpu("world>2", {}));
  EXPECT_REFUSED("'two'", UnmetOnCpu("world>=two", {}));
}

TEST(ChooseBackend, TakesNcclWithTwoGpusOrWhenRequired) {
  EXPECT_EQ(BackendWith(2, ""), "nccl cuda");
  EXPECT_EQ(BackendWith(1, ""), "gloo cpu");
  EXPECT_EQ(BackendWith(1, "nccl"), "nccl cuda");
  EXPECT_EQ(BackendWith(1, "cuda"), "gloo cuda");
}

TEST(ChooseBackend, NeverFallsBackFromWhatWasAskedFor) {
  EXPECT_THROW(BackendWith(0, "", {.ranks = "nccl"}), Unavailable);
  EXPECT_REFUSED("only C++ subjects", BackendWith(0, "", {.ranks = "sim"}));
}

}  // namespace
}  // namespace shardcheck
