#pragma once

#include <string>
#include <vector>

#include "harness/ranks/local/pool.h"
#include "harness/search/result.h"

namespace shardcheck {

// Throws BadInput.
int ParseWorldSize(const std::string& text);

// The items of a comma-separated list.
Names ListItems(std::string list);

// What --require or a suite demands of the cases that ran.
class Requirements {
 public:
  // Takes a comma-separated list. Throws BadInput.
  static Requirements Parse(const std::string& list);
  void Add(const Requirements& more);

  bool Has(std::string_view word) const { return Contains(words_, word); }
  int world_min() const { return world_min_; }
  // A sentence for each requirement that these cases do not meet.
  std::vector<std::string> Unmet(const Backend& backend, const Tally& tally) const;

 private:
  Names words_;
  int world_min_ = 0;
};

}  // namespace shardcheck
