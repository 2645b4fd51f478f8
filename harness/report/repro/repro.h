// Scripts that show a finding where shardcheck is not installed.
#pragma once

#include <string>

#include "harness/search/result.h"

namespace shardcheck {

// Where a failure was found.
struct ReproContext {
  std::string subject;
  fs::path subject_file;
  // Where a script looks for the subject's file and for the golden, from its own folder.
  Names subject_places;
  Names golden_places;
  std::string ranks = "gloo";
  std::string device = "cpu";
  // What the script's first comment says of the failure.
  std::string story;
};

// A Python script that takes the steps of the smallest case and asserts the finding's witness. It
// exits 1 while the fault shows, 0 once it is fixed, and 2 if it fails in another way. For a fault
// of PyTorch's it builds a plain model, and otherwise it imports the subject's file.
std::string ReproScript(const ReproContext& context, const Failure& failure);

// Writes that script into `folder`, with the package if the subject's file uses its helpers. A C++
// subject gets a shell script, which needs the case.json beside it. Returns the script's path.
// Throws BadInput.
fs::path WriteRepro(const ReproContext& context, const Failure& failure, const fs::path& folder);

}  // namespace shardcheck
