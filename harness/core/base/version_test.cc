#include "harness/core/base/version.h"

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

std::partial_ordering AgeOf(const char* a, const char* b) {
  return CompareAge(ParseVersion(a).value(), ParseVersion(b).value());
}

TEST(PackageVersion, RanksBuildsByAge) {
  const std::vector<const char*> oldest_first = {"2.3.0.post101",
                                                 "2.3.1",
                                                 "2.4.0.dev20240605+cpu",
                                                 "2.4.0.dev20240606",
                                                 "2.4.0rc1",
                                                 "2.4.0rc2",
                                                 "2.4+cu121",
                                                 "2.5.0a0+git1234abc",
                                                 "2.6.0",
                                                 "2.10.0"};
  for (size_t i = 1; i < oldest_first.size(); ++i) {
    EXPECT_TRUE(AgeOf(oldest_first[i - 1], oldest_first[i]) < 0) << oldest_first[i];
    EXPECT_TRUE(AgeOf(oldest_first[i], oldest_first[i - 1]) > 0) << oldest_first[i];
  }
}

TEST(PackageVersion, ARepackagedReleaseIsThatRelease) {
  EXPECT_TRUE(AgeOf("2.3.0.post101", "2.3") == 0);
  EXPECT_TRUE(AgeOf("2.4.0+cu121", "2.4.0") == 0);
}

TEST(PackageVersion, ASourceBuildOrADateMayBeOfAnyAge) {
  for (const char* build : {"2.4.0a0+git1234abc", "2.4.0a0+07cecf.nv24.05", "2.4.0+gitabc",
                            "2.4.0.dev0", "2024.5.20"}) {
    for (const char* bound : {"2.4.0.dev20240606", "2.4"}) {
      EXPECT_TRUE(AgeOf(build, bound) == std::partial_ordering::unordered) << build;
    }
  }
  EXPECT_TRUE(AgeOf("2024.5.20", "2024.7.3") < 0);
}

TEST(PackageVersion, OtherTextIsNoVersion) {
  for (const char* text : {"", "nightly", "2.", "2.4.x", "-2", "99999999999999999999"}) {
    EXPECT_FALSE(ParseVersion(text)) << text;
  }
}

}  // namespace
}  // namespace shardcheck
