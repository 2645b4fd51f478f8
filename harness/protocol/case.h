#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "harness/core/base/json.h"
#include "harness/protocol/names.h"

namespace shardcheck {

inline constexpr int kWorldMax = 256;
// Fake ranks cost nothing each.
inline constexpr int kFakeWorldMax = 1 << 16;

// The recipes round one module, innermost first. The root's path is empty.
struct Stack {
  std::string path;
  Names recipes;

  bool operator==(const Stack&) const = default;
};

// Children come before their parents.
using Stacks = std::vector<Stack>;

// What a subject is built from.
struct Build {
  Json params = Json::object();
  // Empty leaves the model as it was built.
  std::string dtype;

  bool operator==(const Build&) const = default;
};

// Everything that one run of a property on a subject depends on. Replaying it needs no generator.
struct Case {
  std::string property;
  int world = 1;
  Build model;
  // The checkpoint's. Equal to `model` unless the property resizes.
  Build saved;
  bool meta = false;
  // The subject's choice that `stacks` was drawn for, or kOwn with no stacks.
  std::string shard;
  Stacks stacks;
  // The load or save route, whichever the property uses, or kOwn.
  std::string route;
  bool strict = true;
  uint32_t data_seed = 0;
  // The property's own choices, by name. Those at their default are left out.
  std::map<std::string, std::string> options;
  // The cases that run first, in the same new processes. They have none of their own.
  std::vector<Case> after;

  bool operator==(const Case&) const = default;
};

Json EncodeCase(const Case& test_case);
// Throws BadInput or a Json::exception. Leaves the names of the property, the route and the options
// to the caller.
Case DecodeCase(const Json& encoded);

// As ranks take and report them: [[path, [recipe, ...]], ...].
Json EncodeStacks(const Stacks& stacks);
Stacks DecodeStacks(const Json& encoded);

// "tiles=3" for a parameter.
std::string DescribeValue(const Json& value);
// "tiles=2->3 width=1 float32", with the checkpoint's value first where it differs.
std::string DescribeBuilds(const Case& test_case);
// "fsdp1(root) checkpoint(layers.0)".
std::string DescribeStacks(const Stacks& stacks);

}  // namespace shardcheck
