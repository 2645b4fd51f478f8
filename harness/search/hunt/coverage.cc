#include "harness/search/hunt/coverage.h"

#include "harness/core/tensor/values.h"

namespace shardcheck {
namespace {

template <typename Visit>
void ForEachPair(const Features& words, Visit visit) {
  for (auto first = words.begin(); first != words.end(); ++first) {
    for (auto second = std::next(first); second != words.end(); ++second)
      visit(std::pair(*first, *second));
  }
}

std::vector<uint64_t> Triples(const Features& words) {
  std::vector<uint64_t> triples;
  std::vector<uint64_t> pairs;
  std::vector<uint64_t> singles;
  for (const std::string& word : words) {
    for (const uint64_t pair : pairs) triples.push_back(MixSeed(pair, word));
    for (const uint64_t single : singles) pairs.push_back(MixSeed(single, word));
    singles.push_back(MixSeed(0, word));
  }
  return triples;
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
  for (const uint64_t triple : Triples(words)) {
    const auto found = triples_.find(triple);
    sum += 1.0 / (1 + (found == triples_.end() ? 0 : found->second));
    ++count;
  }
  return count == 0 ? 0 : sum / count;
}

void Coverage::Add(const Features& words, bool compared) {
  ForEachPair(words, [&](const auto& pair) {
    Counts& counts = pairs_[pair];
    ++counts.drawn;
    counts.compared += compared ? 1 : 0;
  });
  for (const uint64_t triple : Triples(words)) ++triples_[triple];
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
