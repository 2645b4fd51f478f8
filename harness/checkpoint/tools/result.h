#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/checkpoint/formats/checkpoint.h"
#include "harness/core/compare/measure.h"
#include "harness/judge/code.h"

namespace shardcheck {

// How the values under one key differ.
struct ValueErrors {
  Errors errors;
  // Positions in `errors` are row-major in this shape.
  Shape shape;
  Tolerance tolerance;
  // The two values with the worst absolute error, and the files that hold them.
  std::string expected_value;
  std::string actual_value;
  std::string expected_file;
  std::string actual_file;
};

struct KeyFinding {
  std::string kind() const { return std::string(Name(KindOf(code))); }

  Code code;
  std::vector<std::string> keys;
  std::string message;
  // The part of the message that says why, where that was proved.
  std::string cause;
  // Those whose shards hold wrong values, where the format tells.
  std::vector<int> ranks;
  std::optional<ValueErrors> values;
};

struct LeftOut {
  std::string key;
  std::string reason;
  // Whether it keeps the command from passing.
  bool blocks = false;
};

// What `inspect`, `diff` or `consolidate` came to.
struct CheckpointResult {
  std::deque<KeyFinding> findings;
  std::deque<LeftOut> left_out;
  std::vector<std::string> notes;
  // What was compared, checked or written.
  int64_t tensors = 0;
  int64_t values = 0;
  int64_t bytes = 0;
  double tolerance_used = 0;
  // For `diff`, whether any runner has values of a tensor to compare.
  bool has_tensor_values = true;
  // For one share of a `diff`: equal for the shares of one comparison.
  std::string comparison;
  // For `diff --rearranged`: the map, and the keys of ACTUAL whose values are all in EXPECTED, but
  // in an order that was not found.
  std::optional<std::vector<std::string>> rules;
  std::vector<std::string> unplaced;
  // For a `diff` whose keys differ wholesale, the --rename rules that would pair more of them.
  std::vector<std::string> renames;
  // For `consolidate`, the files that it copied beside the weights.
  std::vector<std::string> copied;
};

// Told, on the caller's thread, what is being done and how many of its bytes are.
using OnProgress = std::function<void(std::string_view activity, int64_t done, int64_t total)>;

}  // namespace shardcheck
