#include "harness/search/result.h"

namespace shardcheck {

void Tally::Add(const Tally& other) {
  compared += other.compared;
  split += other.split;
  uneven += other.uneven;
  empty_shard += other.empty_shard;
  for (const auto& [world, count] : other.by_world) by_world[world] += count;
}

}  // namespace shardcheck
