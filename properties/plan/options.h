#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/protocol/case.h"
#include "harness/protocol/subject.h"

namespace shardcheck {

// One of a property's own choices. Cases draw, shrink, vary and store every option alike. A case
// stores only the options that are not at their default.
struct Option {
  using Predicate = std::function<bool(const Case&)>;

  std::string name;
  // The default comes first.
  Names values = {"no", "yes"};
  // Whether the default is drawn no more often than the others.
  bool even = false;
  // Whether a search goes through all values before it draws one again. Such an option is even.
  bool in_turn = false;
  // Whether the default is a choice like any other, and so is named in descriptions and features.
  bool always_named = false;
  // For an option whose default is "the same as the case's": that value, which is not stored.
  std::string (*same_as)(const Case&) = nullptr;
  // Whether it means anything in a case.
  Predicate applies = [](const Case&) { return true; };
  // The values that this subject cannot have, and those that only a search of every option draws.
  Names excluded;
  Names rare;

  // The case's value, or the default.
  const std::string& In(const Case& test_case) const;
  bool IsOn(const Case& test_case) const { return test_case.options.contains(name); }
  void Choose(Case& test_case, const std::string& value) const;

  // Each returns a copy, as one property draws it.
  Option When(Predicate predicate) const;
  Option OnRoutes(const Names& routes) const;
  Option Evenly() const;
  Option Without(const Names& some) const;
  Option Rarely(const Names& some) const;
};
using PropertyOptions = std::vector<Option>;

// The options that several properties have.
inline const Option kHistory = {"history", {"none", "forward", "inference", "backward", "freeze"}};
inline const Option kCheckpointing = {"checkpointing", {"first", "last"}, true};
inline const Option kCpuOffload = {"cpu_offload"};
inline const Option kStridedValues = {"values", {"contiguous", "strided"}};
inline const Option kMagnitudes = {"magnitudes", {"tame", "wide"}, true};
inline const Option kFsdp1State = {"fsdp1_state", {"full", "sharded", "local"}, true};
inline const Option kLoads = {"loads", {"once", "twice"}};
inline const Option kVia = {"via", {"memory", "dcp"}};
inline const Option kWithOptimizer = {"with_optimizer"};

// `options` and the order of checkpointing, all of them rare.
PropertyOptions RareOptions(PropertyOptions options = {});
// kMagnitudes, which only generated values of a user's subject have.
Option MagnitudesFor(const Subject& subject);
PropertyOptions operator+(PropertyOptions first, const PropertyOptions& second);

}  // namespace shardcheck
