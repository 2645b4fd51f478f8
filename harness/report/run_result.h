#pragma once

#include <string>
#include <vector>

#include "harness/search/result.h"

namespace shardcheck {

enum ExitCode : uint8_t {
  kExitAgree = 0,
  kExitFinding = 1,
  kExitBadInput = 2,
  kExitUnchecked = 3,
  kExitInternal = 70,
};

// What one command came to. Every renderer reads this.
struct RunResult {
  // "torch", "ranks", "device" and more. Empty if no interpreter started.
  Json environment = Json::object();
  uint64_t seed = 0;
  // False for a command that succeeds without comparing anything.
  bool compares = true;
  std::vector<PropertyResult> properties;
  // Why the run as a whole is not a pass: an unmet requirement, an interrupt, a missing backend.
  std::vector<std::string> obstacles;
  // What was left out on purpose, and why.
  std::vector<std::string> skipped;
  // The subjects and properties that --shard gave to other runners.
  std::set<std::pair<std::string, std::string>> left_to_other_shards;
  // Bad input that ended the run, or empty.
  std::string error;
  double seconds = 0;

  Tally Total() const;
  int FindingCount() const;
  // Subjects that fail on one device, and have no finding to show for their other cases.
  std::vector<const PropertyResult*> BrokenSubjects() const;
  // Every reason why a run without findings is not a pass.
  std::vector<std::string> Gaps() const;
  ExitCode Exit() const;
  // "agree", "disagree" or "unchecked".
  std::string VerdictName() const;
};

// "world=2 tiles=3 width=1 float32 fsdp2(model) load=full".
std::string DescribeCase(const Case& test_case);

// The finding's message, marked if the failure is flaky.
std::string MessageOf(const Failure& failure);

}  // namespace shardcheck
