// Checkpoints that are held in memory.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"
#include "tests/unit/samples.h"

namespace shardcheck {

// A vector of float32, with the values of each replica.
inline Entry EntryOf(const std::string& key, const std::vector<Values>& replicas) {
  StoredTensor tensor{&TypeOf(DType::kFloat32)};
  for (const Values& values : replicas) tensor.copies.emplace_back(VectorOf(values));
  return {key, std::move(tensor)};
}

inline Checkpoint CheckpointOf(const std::vector<Entry>& entries) {
  return {.path = "in memory", .entries = {entries.begin(), entries.end()}};
}

// Each key holds one value, which no other does.
inline Checkpoint CheckpointWithKeys(const Names& keys) {
  std::vector<Entry> entries;
  for (const std::string& key : keys) {
    entries.push_back(EntryOf(key, {{static_cast<double>(entries.size())}}));
  }
  return CheckpointOf(entries);
}

inline Names EntryKeys(const Checkpoint& checkpoint) {
  Names keys;
  for (const Entry& entry : checkpoint.entries) keys.push_back(entry.key);
  return keys;
}

}  // namespace shardcheck
