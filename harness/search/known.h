#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/search/features.h"

namespace shardcheck {

// One way in which a known bug shows. Empty fields match anything.
struct Symptom {
  Kind kind;
  std::optional<Code> code;
  std::string step;
  std::string exception;
  // A part of the finding's message.
  std::string message;
  // A collective without elements, in which a rank waits or which it called last.
  std::string empty_collective;
  Features features;

  bool Matches(const Finding& finding, const Features& case_features) const;
};

// A bug in PyTorch that is listed and does not fail a run.
struct KnownBug {
  std::string id;
  std::string title;
  std::string link;
  // For readers.
  std::string releases;
  // The first release without it, or empty.
  std::string fixed_in;
  std::vector<Symptom> symptoms;
  // Whether the torch under test is that one or later. The bug then mutes nothing.
  bool fixed = false;
};

// Sets `fixed` in each of `bugs`.
void MarkFixed(std::vector<KnownBug>& bugs, std::string_view torch_version);

// The cause of a finding that shows a fixed bug.
std::string DescribeReturn(const KnownBug& bug);

// `name` is the file's, for errors. Throws BadInput.
std::vector<KnownBug> ParseKnownBugs(std::string_view toml, const std::string& name);

// "none", a file, or with an empty `option` the list that is built in.
std::vector<KnownBug> LoadKnownBugs(const std::string& option);

}  // namespace shardcheck
