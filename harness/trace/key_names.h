// What the spelling of a key says.
#pragma once

#include <string>
#include <vector>

#include "harness/protocol/names.h"
#include "harness/protocol/report.h"
#include "harness/trace/lattice.h"

namespace shardcheck {

// "layers.3.mlp_12.w1" has the numbers 3 and 12. The digit of "w1" belongs to a name.
struct KeyPattern {
  explicit KeyPattern(const std::string& key);

  // The text round the numbers: one part more than there are numbers.
  std::vector<std::string> parts;
  Coordinates numbers;
};

// "layers.*.w1", once for the keys that differ only by numbers.
Names PatternsOf(const Names& keys);

// "a.b" for "a.b.weight".
std::string OwnerOfKey(const std::string& key);
// "weight" for "a.b.weight".
std::string LastSegment(const std::string& key);

// Whether the last segment of `key` has "scale" in it.
bool NamesScales(const std::string& key);

// Whether it is named as a scale or a variance is, which code may insist on being positive.
bool StaysPositive(const std::string& key);

// Whether it has 8-bit floats or integers, and is not named as scales are.
bool MayBeQuantized(const Holding& tensor);

// The tensor of floats in the same module that is named as the scales of `weight`, and not of
// activations. Null if there is none.
const Holding* FindScales(const Holding& weight, const std::vector<Holding>& all);

}  // namespace shardcheck
