#include "harness/run/bisect/history.h"

#include <algorithm>

#include "tests/unit/expect.h"

namespace shardcheck {
namespace {

// Bisects a history spelt with '+' for a pass, '-' for the failure and '?' for neither.
std::vector<Change> ChangesIn(const std::string& truth, bool exhaustive, int* tries = nullptr) {
  return FindChanges(Bisect(truth.size(), exhaustive, [&](size_t i) {
    if (tries != nullptr) ++*tries;
    return truth[i] == '?'   ? Behaviour::kUntestable
           : truth[i] == '+' ? Behaviour::kPasses
                             : Behaviour::kFails;
  }));
}

TEST(Bisect, AgreesWithTryingEverythingOnEveryShortHistoryWithOneChange) {
  constexpr int kLength = 7;
  for (int change = 0; change <= kLength; ++change) {
    for (int untestable = 0; untestable < 1 << kLength; ++untestable) {
      for (const char* signs : {"+-", "-+"}) {
        std::string truth;
        for (int i = 0; i < kLength; ++i)
          truth += (untestable >> i) % 2 == 1 ? '?' : signs[i < change ? 0 : 1];
        ASSERT_EQ(ChangesIn(truth, false), ChangesIn(truth, true)) << truth;
      }
    }
  }
}

TEST(Bisect, HalvesALongHistory) {
  int tries = 0;
  EXPECT_EQ(ChangesIn(std::string(40, '+') + std::string(24, '-'), false, &tries),
            (std::vector<Change>{{39, 40}}));
  EXPECT_LE(tries, 8);
}

TEST(Bisect, FindsABreakAndItsFixBetweenEndsThatAgree) {
  EXPECT_EQ(ChangesIn("?+?-+", false), (std::vector<Change>{{1, 3}, {3, 4}}));
}

}  // namespace
}  // namespace shardcheck
