#include "harness/search/result.h"

namespace shardcheck {

void Tally::Add(const Tally& other) {
  compared += other.compared;
  split += other.split;
  uneven += other.uneven;
  empty_shard += other.empty_shard;
  for (const auto& [world, count] : other.by_world) by_world[world] += count;
}

void Tally::Count(int world, const Spread& spread) {
  Add({1, spread.split ? 1 : 0, spread.uneven ? 1 : 0, spread.empty_shard ? 1 : 0, {}});
  if (world > 0) ++by_world[world];
}

}  // namespace shardcheck
