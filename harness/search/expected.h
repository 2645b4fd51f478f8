#pragma once

#include <string>
#include <vector>

#include "harness/search/known.h"

namespace shardcheck {

// The failures of one subject's property that a suite expects. Empty fields match any.
struct ExpectedFailure {
  // Whether a finding of the subject and property lies within it. `values` are its case's
  // parameters.
  bool Covers(std::string_view its_kind, std::string_view its_code, const Names& its_keys,
              const Json& values) const;

  // "suite.toml:12".
  std::string place;
  std::string subject;
  std::string property;
  std::string kind;
  std::string code;
  // A check's name.
  std::string check;
  std::string reason;
  // Globs, of which each of a finding's keys must match one.
  Names keys;
  // For some parameters, the list of values under which it fails.
  Json params = Json::object();
};

// What is known of failures before a search starts.
struct Foreknowledge {
  // The entries of `expected` that cover a failed case. Failures that differ in them are never
  // merged, and shrinking never changes them.
  std::vector<const ExpectedFailure*> Covering(const Case& test_case, const Finding& finding) const;

  std::vector<KnownBug> known;
  // Those of the subject and property.
  std::vector<ExpectedFailure> expected;
};

}  // namespace shardcheck
