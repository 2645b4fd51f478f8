#include <shardcheck/gtest_subject.h>

TEST(Linear, LoadsAsOnOneDevice) { EXPECT_TRUE(shardcheck::SubjectAgrees("linear")); }
