#pragma once

// Checks a subject in a GoogleTest test. Link shardcheck::subject and shardcheck::gtest_world.

#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "shardcheck/check.h"
#include "shardcheck/selection.h"

namespace shardcheck {

// CheckSubject, with what `options` leave empty taken from SelectedRanks().
inline CheckResult CheckOnRanks(const std::string& name, CheckOptions options = {}) {
  const RankSelection& selected = SelectedRanks();
  if (options.ranks.empty()) options.ranks = selected.backend;
  if (options.device.empty()) options.device = selected.cuda ? "cuda" : "cpu";
  if (options.worlds.empty()) options.worlds = selected.worlds;
  if (!options.seed) options.seed = selected.seed;
  if (!options.timeout) options.timeout = selected.timeout;
  return CheckSubject(name, options);
}

// Succeeds if something was compared and all of it agrees: EXPECT_TRUE(SubjectAgrees("linear")).
inline testing::AssertionResult SubjectAgrees(const std::string& name, CheckOptions options = {}) {
  const CheckResult result = CheckOnRanks(name, std::move(options));
  if (result.exit_code != 0) return testing::AssertionFailure() << result.problems;
  return testing::AssertionSuccess() << result.compared << " cases agree";
}

}  // namespace shardcheck
