#include "harness/search/hunt/coverage.h"

namespace shardcheck {
namespace {

template <typename Visit>
void ForEachPair(const Features& words, Visit visit) {
  for (auto first = words.begin(); first != words.end(); ++first) {
    for (auto second = std::next(first); second != words.end(); ++second)
      visit(std::pair(*first, *second));
  }
}

}  // namespace

double Coverage::Novelty(const Features& words) const {
  double sum = 0;
  int count = 0;
  ForEachPair(words, [&](const auto& pair) {
    const auto found = pairs_.find(pair);
    sum += 1.0 / (1 + (found == pairs_.end() ? 0 : found->second.drawn));
    ++count;
  });
  return count == 0 ? 0 : sum / count;
}

void Coverage::Add(const Features& words, bool compared) {
  ForEachPair(words, [&](const auto& pair) {
    Counts& counts = pairs_[pair];
    ++counts.drawn;
    counts.compared += compared ? 1 : 0;
  });
}

void Coverage::Add(const Coverage& other) {
  for (const auto& [pair, counts] : other.pairs_) {
    pairs_[pair].drawn += counts.drawn;
    pairs_[pair].compared += counts.compared;
  }
}

Json Coverage::Encode() const {
  Features features;
  Json covered = Json::array();
  Json uncovered = Json::array();
  for (const auto& [pair, counts] : pairs_) {
    features.insert({pair.first, pair.second});
    if (counts.compared > 0) {
      covered.push_back(Json::array({pair.first, pair.second, counts.compared}));
    } else {
      uncovered.push_back(Json::array({pair.first, pair.second}));
    }
  }
  return {{"features", features}, {"pairs", covered}, {"uncovered", uncovered}};
}

}  // namespace shardcheck
