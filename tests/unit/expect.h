#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "harness/core/base/errors.h"

namespace shardcheck {

using ::testing::HasSubstr;
using ::testing::Not;

using Ranks = std::vector<int>;

// Succeeds if `action` throws a BadInput whose message contains `phrase`.
inline testing::AssertionResult Refuses(const std::string& phrase,
                                        const std::function<void()>& action) {
  try {
    action();
  } catch (const BadInput& error) {
    if (std::string(error.what()).find(phrase) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "the refusal was: " << error.what();
  }
  return testing::AssertionFailure() << "it was accepted";
}

}  // namespace shardcheck

#define EXPECT_REFUSED(phrase, ...) EXPECT_TRUE(Refuses(phrase, [&] { __VA_ARGS__; }))
