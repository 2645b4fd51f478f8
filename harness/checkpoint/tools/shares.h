#pragma once

#include <string>
#include <vector>

#include "harness/checkpoint/tools/pairing.h"

namespace shardcheck {

// How `diff --shard K/N` divides its work. Every runner comes to the same division by itself.

// The pairs that runner `index` of `count` compares, from 1, in their order. Tensors go whole, the
// largest first, to whoever has the fewest bytes. All else goes to the first runner.
std::vector<EntryPair> ShareOf(const std::vector<EntryPair>& pairs, int index, int count);

// A hash of both sides' keys, types and shapes, and of a few values of each tensor. Shares with
// different hashes are not of one comparison.
uint64_t HashSides(const Checkpoint& expected, const Checkpoint& actual);

}  // namespace shardcheck
