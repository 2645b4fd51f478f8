#include "harness/run/named_target.h"

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

TEST(IsNamedTarget, TakesModelsAndFactoriesAndLeavesFiles) {
  const ScratchFolder scratch;
  WriteFile(scratch.path() / "saved/config.json", "{}");
  WriteFile(scratch.path() / "odd:name", "");
  for (const char* text : {"hf:llama", "hf:a/b", "hf:", "saved", "a.b:c", "a:B.c"})
    EXPECT_TRUE(IsNamedTarget(text, scratch.path())) << text;
  for (const char* text : {"", "a.py", "a/b:c", "a:", "a..b:c", "a:b:c", "odd:name", "."})
    EXPECT_FALSE(IsNamedTarget(text, scratch.path())) << text;
}

TEST(WriteSubjectFile, GivesAFolderByItsAbsolutePathHoweverItWasSpelled) {
  const ScratchFolder scratch;
  const fs::path model = scratch.path() / "saved";
  WriteFile(model / "config.json", "{}");
  for (const char* text : {"saved", "hf:saved", "hf:./saved/", "hf:saved/config.json"}) {
    EXPECT_THAT(
        ReadFile(WriteSubjectFile(text, {scratch.path(), scratch.path()})),
        HasSubstr(fmt::format(R"(("{}", "saved", trust_remote_code=False))", model.string())));
  }
}

TEST(WriteSubjectFile, GivesVllmAModelAsItGivesTransformersOne) {
  const ScratchFolder scratch;
  EXPECT_THAT(ReadFile(WriteSubjectFile("vllm:a/b", {scratch.path(), scratch.path()})),
              HasSubstr(R"(mappings_vllm_subjects("a/b", "b", trust_remote_code=False))"));
  EXPECT_REFUSED("as in vllm:llama", WriteSubjectFile("vllm:", {scratch.path(), scratch.path()}));
  EXPECT_REFUSED("generated values",
                 WriteSubjectFile("vllm:a/b", {scratch.path(), scratch.path(), false, true}));
}

TEST(WriteSubjectFile, KeepsANameAsText) {
  const ScratchFolder scratch;
  EXPECT_THAT(ReadFile(WriteSubjectFile("hf:a\")\nexit(", {scratch.path(), scratch.path()})),
              HasSubstr(R"x(hf_subjects("a\")\nexit(", )x"));
}

TEST(WriteSubjectFile, RefusesAPathWithoutAConfiguration) {
  const ScratchFolder scratch;
  EXPECT_REFUSED("config.json", WriteSubjectFile("hf:./absent", {scratch.path(), scratch.path()}));
  EXPECT_REFUSED("as in hf:llama", WriteSubjectFile("hf:", {scratch.path(), scratch.path()}));
}

TEST(AreOfOneNamedTarget, HoldsAcrossOutputFoldersAndNotAcrossTargetsOrTrust) {
  const ScratchFolder scratch;
  const auto file = [&](const char* text, const char* out, bool trust) {
    return WriteSubjectFile(text, {scratch.path(), scratch.path() / out, trust});
  };
  EXPECT_TRUE(AreOfOneNamedTarget(file("hf:a/x", "1", false), file("hf:a/x", "2", false)));
  EXPECT_FALSE(AreOfOneNamedTarget(file("hf:a/x", "1", false), file("hf:b/x", "1", false)));
  EXPECT_FALSE(AreOfOneNamedTarget(file("hf:a/x", "1", false), file("hf:a/x", "1", true)));
}

}  // namespace
}  // namespace shardcheck
