#include "harness/ranks/local/pool.h"

#include <gtest/gtest.h>

namespace shardcheck {
namespace {

RankRecord RankThatRaised(const std::string& type, const std::string& text) {
  RankRecord record;
  record.ending = Ending::kRaised;
  record.error_type = type;
  record.error_text = text;
  return record;
}

TEST(EndedCleanly, ARefusalLeavesTheWorldFitForAnotherCase) {
  EXPECT_TRUE(EndedCleanly(RankThatRaised("RuntimeError", "size mismatch for weight on cuda:0")));
}

TEST(EndedCleanly, AnErrorOfTheGpuOrOfTheProcessGroupDoesNot) {
  EXPECT_FALSE(EndedCleanly(RankThatRaised("RuntimeError", "CUDA error: illegal memory access")));
  EXPECT_FALSE(EndedCleanly(RankThatRaised("OutOfMemoryError", "")));
  EXPECT_FALSE(EndedCleanly(RankThatRaised("DistBackendError", "")));
}

}  // namespace
}  // namespace shardcheck
