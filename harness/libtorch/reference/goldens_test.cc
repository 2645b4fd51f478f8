#include "harness/libtorch/reference/test_support.h"

namespace shardcheck {
namespace {

class DamagedGolden : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_THAT(GoldenCases("tiles"), Not(IsEmpty()));
    const std::string text = ReadFile(ReferenceGoldenFolder() / "manifest.json");
    const std::string name = nlohmann::json::parse(text)["goldens"]["tiles"]["file"];
    file_ = scratch_.path() / name;
    WriteFile(manifest_, text);
    WriteFile(file_, ReadFile(ReferenceGoldenFolder() / name));
    ASSERT_EQ(Complaint(), "(accepted)");
  }

  std::string Complaint() const {
    return Refusal<std::runtime_error>([&] { ReadGoldenCases(scratch_.path(), "tiles"); });
  }

  void ExpectBlames(const fs::path& file, const std::string& cause) const {
    EXPECT_THAT(Complaint(), StartsWith("the golden " + file.string() + " is missing or damaged"));
    EXPECT_THAT(Complaint(), HasSubstr(cause));
    EXPECT_THAT(Complaint(), HasSubstr("ci/goldens record tiles"));
  }

  ScratchFolder scratch_;
  fs::path manifest_ = scratch_.path() / "manifest.json";
  fs::path file_;
};

TEST_F(DamagedGolden, MissingFile) {
  fs::remove(file_);
  ExpectBlames(file_, "cannot read");
}

TEST_F(DamagedGolden, FlippedBit) {
  std::string bytes = ReadFile(file_);
  bytes.back() ^= 1;
  WriteFile(file_, bytes);
  ExpectBlames(file_, "SHA-256");
}

TEST_F(DamagedGolden, MissingManifest) {
  fs::remove(manifest_);
  ExpectBlames(manifest_, "cannot read");
}

TEST_F(DamagedGolden, ManifestCutShort) {
  WriteFile(manifest_, ReadFile(manifest_).substr(0, 100));
  ExpectBlames(manifest_, "parse error");
}

TEST_F(DamagedGolden, LaterFormat) {
  WriteFile(manifest_, R"({"format": 2})");
  ExpectBlames(manifest_, "format is not 1");
}

TEST_F(DamagedGolden, FamilyNotListed) {
  WriteFile(manifest_, R"({"format": 1, "goldens": {}})");
  ExpectBlames(manifest_, "'tiles' not found");
}

}  // namespace
}  // namespace shardcheck
