#include "harness/run/request.h"

#include "harness/core/base/text.h"
#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

std::string UnmetOnCpu(const std::string& list, const Tally& tally) {
  return Join(Requirements::Parse(list).Unmet({"gloo", "cpu"}, tally), "\n");
}

std::string BackendWith(int gpus, const std::string& required, Request request = {}) {
  request.requirements = Requirements::Parse(required);
  const Backend backend =
      ChooseBackend(request, {{"torch", "2.9"}, {"gpus", gpus}, {"gloo", true}, {"nccl", true}});
  return backend.ranks + " " + backend.device;
}

std::vector<Target> TargetsIn(const Names& texts) { return TargetsOf({.targets = texts}); }

TEST(WorldsOf, SortsAndDropsRepeats) {
  EXPECT_EQ(WorldsOf({.worlds = {4, 2, 4}}), (Ranks{2, 4}));
  EXPECT_EQ(WorldsOf({}), (Ranks{1, 2, 3, 4}));
}

TEST(WorldsOf, TakesLargeSizesOnlyForFakeRanks) {
  for (const int size : {0, 257, -1})
    EXPECT_REFUSED("world size", WorldsOf({.worlds = {size}})) << size;
  EXPECT_EQ(WorldsOf({.ranks = "fake", .worlds = {257}}), Ranks{257});
}

TEST(PropertiesOf, KeepsThoseNamedInTheOrderOfChecking) {
  EXPECT_EQ(ListProperties(PropertiesOf({.properties = ParseProperties("save,load,save")})),
            "load,save");
  EXPECT_REFUSED("'lod'", ParseProperties("save,lod"));
}

TEST(TargetsOf, AWholeFileAbsorbsItsNamedSubjects) {
  const ScratchFolder scratch;
  const std::string file = scratch.path() / "a.py";
  EXPECT_REFUSED(file, TargetsIn({file}));
  WriteFile(file, "");
  EXPECT_EQ(TargetsIn({file + "::x", file + "::y", file + "::x"}).at(0).subjects,
            (Names{"x", "y"}));
  EXPECT_EQ(TargetsIn({file + "::x", file, file + "::y"}).at(0).subjects, Names{});
}

TEST(TargetsOf, AnyOtherFileMustBeAProgramAndNeedsARunOfItsOwn) {
  const ScratchFolder scratch;
  const std::string program = scratch.path() / "subjects";
  WriteFile(program, "");
  EXPECT_REFUSED("or an executable", TargetsIn({program}));
  fs::permissions(program, fs::perms::owner_all);
  EXPECT_EQ(TargetsIn({program + "::x"}).at(0).file, program);
  WriteFile(program + ".py", "");
  EXPECT_REFUSED("need a run each", TargetsIn({program, program + ".py"}));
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
