#pragma once

#include <string>
#include <vector>

#include "harness/core/compare/tolerance.h"
#include "harness/protocol/case.h"

namespace shardcheck {

// A case.json: a case, where its subject is, and how it failed.
struct SavedCase {
  fs::path subject_file;
  std::string subject;
  Case test_case;
  std::string ranks = "gloo";
  std::string device = "cpu";
  // From the command line. The subject's own are read from the subject.
  std::vector<ToleranceRule> tolerances;
  // The safetensors file of the golden that it was checked against, or empty.
  fs::path golden;
  // The failure.
  std::string kind;
  std::string step;
  std::string error_type;
  bool flaky = false;
};

// Where to look for `target` from a file in `folder`: first relative to it, for a tree that was
// moved whole, then at its absolute path.
std::vector<std::string> PlacesOf(const fs::path& target, const fs::path& folder);

// The text of a case.json that will be in `folder`.
std::string EncodeSavedCase(const SavedCase& saved, const fs::path& folder);

// Throws BadInput, naming the file and the cause.
SavedCase ReadSavedCase(const fs::path& path);

}  // namespace shardcheck
