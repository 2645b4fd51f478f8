#pragma once

#include "harness/judge/keys.h"

namespace shardcheck {

// How a model's tensors lay on the ranks. It tells whether a passing case had anything to check.
struct Spread {
  // Some tensor had different, non-empty parts on two ranks.
  bool split = false;
  // Some tensor's shards differed in size, or one was empty.
  bool uneven = false;
  bool empty_shard = false;
  bool strided = false;
  // A strided shard on a mesh of one axis.
  bool lone_strided = false;
  bool partial = false;

  void Add(const Spread& other);
};

Spread MeasureSpread(const std::vector<Sighting>& sightings);

}  // namespace shardcheck
