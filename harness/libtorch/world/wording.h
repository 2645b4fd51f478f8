#pragma once

// The phrases that the messages of simulated and real worlds share.

#include <functional>
#include <string>
#include <vector>

#include "shardcheck/outcome.h"

namespace shardcheck::internal {

// "rank 2" or "ranks 0-3, 5". Requires ascending ranks.
std::string NameRanks(const std::vector<int>& ranks);

// "world" if `members` are all of `world`, otherwise "0,2".
std::string NameGroup(const std::vector<int>& members, int world);

// A line "ranks 0-2: TEXT" for each distinct text that is not empty, and a few lines at most.
std::string LinesByRank(int world, const std::function<std::string(int rank)>& text);

// How a rank raised or was dropped. Empty for any other ending.
std::string DescribeFailure(const RankOutcome& rank);

struct Thrown {
  std::string type;
  std::string text;
};

// Requires that an exception is being handled.
Thrown CurrentException();

}  // namespace shardcheck::internal
