#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <utility>

#include "harness/search/features.h"

namespace shardcheck {

// Which pairs and triples of words cases have had together.
class Coverage {
 public:
  // How new a case with these words would be, from 0 to 1.
  double Novelty(const Features& words) const;
  // Notes a case that was drawn. Only one that was `compared` covers its pairs, but any makes them
  // less new, or a pair that no case can have would draw the hunt for ever.
  void Add(const Features& words, bool compared);
  void Add(const Coverage& other);

  // "features", the covered "pairs" with their counts, and the pairs that are "uncovered".
  Json Encode() const;

 private:
  struct Counts {
    int drawn = 0;
    int compared = 0;
  };

  std::map<std::pair<std::string, std::string>, Counts> pairs_;
  // How often each was drawn, by a hash of its words.
  std::unordered_map<uint64_t, int> triples_;
};

}  // namespace shardcheck
