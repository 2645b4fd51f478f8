#include "harness/run/jobs.h"

#include <gtest/gtest.h>

namespace shardcheck {
namespace {

constexpr int64_t kPlentyOfBytes = int64_t{1} << 40;

TEST(JobsFor, TheDefaultFollowsCoresAndMemory) {
  EXPECT_EQ(JobsFor({}, {}, {}, {1, kPlentyOfBytes}), 1);
  EXPECT_EQ(JobsFor({}, {}, {}, {2, kPlentyOfBytes}), 2);
  EXPECT_EQ(JobsFor({}, {}, {}, {12, kPlentyOfBytes}), 6);
  EXPECT_EQ(JobsFor({}, {}, {}, {12, int64_t{7} << 30}), 2);
}

TEST(JobsFor, GpusAreSharedOnlyOverGlooAndOnRequest) {
  const Capacity large = {16, kPlentyOfBytes};
  Request asked;
  asked.jobs = 4;
  EXPECT_EQ(JobsFor({}, {"gloo", "cuda", 1}, {}, large), 1);
  EXPECT_EQ(JobsFor(asked, {"gloo", "cuda", 1}, {}, large), 4);
  EXPECT_EQ(JobsFor(asked, {"nccl", "cuda", 2}, {}, large), 1);
}

}  // namespace
}  // namespace shardcheck
