#include "harness/report/saved_case.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

class SavedCases : public testing::Test {
 protected:
  SavedCases() {
    WriteFile(saved_.subject_file, "");
    WriteFile(file_, EncodeSavedCase(saved_, file_.parent_path()));
  }

  SavedCase ReadWith(const char* pointer, const Json& value) const {
    Json document = ParseJson(EncodeSavedCase(saved_, file_.parent_path()));
    document.at(Json::json_pointer(pointer)) = value;
    WriteFile(file_, Dump(document));
    return ReadSavedCase(file_);
  }

  ScratchFolder scratch_;
  fs::path file_ = scratch_.path() / "tree/out/case.json";
  SavedCase saved_ = {.subject_file = scratch_.path() / "tree/model.py",
                      .subject = "tile",
                      .test_case = SampleCase(),
                      .ranks = "nccl",
                      .device = "cuda",
                      .tolerances = {ParseToleranceRule("w=1,2")},
                      .kind = "raised",
                      .step = "load",
                      .error_type = "KeyError",
                      .flaky = true};
};

TEST_F(SavedCases, RoundTrip) {
  const SavedCase read = ReadSavedCase(file_);
  EXPECT_TRUE(fs::equivalent(read.subject_file, saved_.subject_file));
  EXPECT_EQ(read.test_case, saved_.test_case);
  EXPECT_TRUE(read.tolerances == saved_.tolerances && read.flaky);
  EXPECT_EQ((Names{read.subject, read.ranks, read.device, read.kind, read.step, read.error_type}),
            (Names{"tile", "nccl", "cuda", "raised", "load", "KeyError"}));
}

TEST_F(SavedCases, ACopiedTreeUsesItsOwnSubject) {
  const fs::path copy = scratch_.path() / "copy";
  fs::copy(scratch_.path() / "tree", copy, fs::copy_options::recursive);
  EXPECT_TRUE(
      fs::equivalent(ReadSavedCase(copy / "out/case.json").subject_file, copy / "model.py"));
}

TEST_F(SavedCases, ACaseMovedAloneStillFindsItsSubject) {
  const fs::path moved = scratch_.path() / "far/away/case.json";
  WriteFile(moved, ReadFile(file_));
  EXPECT_TRUE(fs::equivalent(ReadSavedCase(moved).subject_file, saved_.subject_file));
}

TEST_F(SavedCases, RefusesWhatThisReleaseDoesNotKnow) {
  EXPECT_REFUSED("format 99", ReadWith("/format", 99));
  EXPECT_REFUSED("'rank0'", ReadWith("/case/route", "rank0"));
  for (const char* pointer : {"/case/property", "/ranks", "/device", "/failure/kind"}) {
    EXPECT_REFUSED("'novel'", ReadWith(pointer, "novel")) << pointer;
  }
}

TEST_F(SavedCases, RefusesOtherFilesByName) {
  for (const char* text : {"", "{", "[]", "{}", R"({"format": 1})"}) {
    WriteFile(file_, text);
    EXPECT_REFUSED(file_, ReadSavedCase(file_)) << text;
  }
}

}  // namespace
}  // namespace shardcheck
