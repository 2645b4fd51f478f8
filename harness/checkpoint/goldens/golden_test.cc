#include "harness/checkpoint/goldens/golden.h"

#include "tests/unit/expect.h"
#include "tests/unit/samples.h"

namespace shardcheck {
namespace {

class Goldens : public testing::Test {
 protected:
  Goldens() { Record("load", 1); }

  void Record(const std::string& property, double value) {
    Golden golden{SampleCase(property),
                  {{"a/b", VectorOf({value})}, {"tied", VectorOf({value}), "a/b"}},
                  {{"a/b", VectorOf({-value})}},
                  {ParseToleranceRule("a*:float32=0.5,0")}};
    golden.test_case.data_seed = 9;
    WriteGoldens(manifest_, "model",
                 {{"torch", "2.9"}, {"device", "cpu"}, {"cpu_capability", "AVX2"}}, {golden});
  }

  void EditManifest(const char* pointer, const Json& value) {
    Json document = ParseJson(ReadFile(manifest_));
    document.at(Json::json_pointer(pointer)) = value;
    WriteFile(manifest_, Dump(document));
  }

  fs::path FirstFile() const { return ReadGoldens(manifest_).at(0).file; }

  ScratchFolder scratch_;
  fs::path manifest_ = ManifestPath(scratch_.path(), "model");
};

TEST_F(Goldens, RoundTrip) {
  const Golden golden = ReadGoldens(manifest_).at(0);
  EXPECT_EQ(golden.test_case.model, SampleCase().model);
  EXPECT_EQ(golden.test_case.data_seed, 9U);
  EXPECT_EQ(golden.source.at(0).key, "a/b");
  EXPECT_EQ(golden.source.at(1).same_as, "a/b");
  EXPECT_EQ(ValuesOf(golden.expected.at(0).tensor), Values{-1});
  EXPECT_EQ(golden.tolerances.at(0), (ToleranceRule{"a*", DType::kFloat32, {0.5, 0}}));
  EXPECT_THAT(golden.origin, HasSubstr("AVX2"));
}

TEST_F(Goldens, OneFlippedBitIsDamage) {
  std::string bytes = ReadFile(FirstFile());
  bytes.back() ^= 1;
  WriteFile(FirstFile(), bytes);
  EXPECT_REFUSED("damaged", ReadGoldens(manifest_));
}

TEST_F(Goldens, AnLfsPointerIsToldFromDamage) {
  WriteFile(FirstFile(), "version https://git-lfs");
  EXPECT_REFUSED("git lfs pull", ReadGoldens(manifest_));
}

TEST_F(Goldens, AMissingFileIsNamed) {
  const fs::path file = FirstFile();
  fs::remove(file);
  EXPECT_REFUSED(file, ReadGoldens(manifest_));
}

TEST_F(Goldens, ANewerFormatIsRefused) {
  EditManifest("/format", 99);
  EXPECT_REFUSED("format 99", ReadGoldens(manifest_));
}

TEST_F(Goldens, AnEmptyListIsRefused) {
  EditManifest("/goldens", Json::array());
  EXPECT_REFUSED("no golden", ReadGoldens(manifest_));
}

TEST_F(Goldens, AFileOutsideTheFolderIsNeitherReadNorRemoved) {
  const fs::path outside = scratch_.path() / "outside.safetensors";
  fs::copy_file(FirstFile(), outside);
  EditManifest("/goldens/0/file", "../outside.safetensors");
  EXPECT_REFUSED("in its folder", ReadGoldens(manifest_));
  Record("load", 2);
  EXPECT_TRUE(fs::exists(outside));
}

TEST_F(Goldens, RewritingOnePropertyKeepsTheOthers) {
  const fs::path replaced = FirstFile();
  Record("save", 2);
  Record("load", 3);
  std::map<std::string, Values> sources;
  for (const Golden& golden : ReadGoldens(manifest_)) {
    sources[golden.test_case.property] = ValuesOf(golden.source.at(0).tensor);
  }
  EXPECT_EQ(sources["save"], Values{2});
  EXPECT_EQ(sources["load"], Values{3});
  EXPECT_FALSE(fs::exists(replaced));
}

TEST_F(Goldens, AManifestFromALaterReleaseIsNotOverwritten) {
  EditManifest("/format", 2);
  const std::string before = ReadFile(manifest_);
  EXPECT_REFUSED("format 2", Record("save", 2));
  EXPECT_EQ(ReadFile(manifest_), before);
}

}  // namespace
}  // namespace shardcheck
