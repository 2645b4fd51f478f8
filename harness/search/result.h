#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "harness/search/known.h"

namespace shardcheck {

// Whose code a finding is in, as far as a control could tell.
enum class Blame : uint8_t { kUnknown, kSubject, kPyTorch };

// Beside a saved case: the copy of what an interrupted save left.
inline constexpr const char* kLeftFolder = "left";

// A finding, with all that was learnt about it.
struct Failure {
  Case drawn;
  Case smallest;
  // The run of `smallest`.
  Attempt attempt;
  std::shared_ptr<const Golden> golden;
  // Whether shrinking ran to its end.
  bool minimal = false;
  // Set if the case also passed in a fresh world.
  bool flaky = false;
  // Drawn cases that showed it.
  int hits = 1;
  Blame blame = Blame::kUnknown;
  // The run of a control that failed in the same way, if there was one.
  std::shared_ptr<const Attempt> control;
  // A cause that an experiment confirmed, or empty.
  std::string cause;
  // Single changes that make `smallest` pass.
  std::vector<std::string> passes_with;
  // In a hunt: when it was first seen, what it needs in words, and the other recipes and routes
  // that showed it.
  std::optional<double> found_after_seconds;
  Features features;
  std::set<std::string> also_with;
  // In a hunt: other failures that have the same trigger.
  std::vector<Failure> other_symptoms;
  // Set if the failure is a known bug's.
  std::optional<KnownBug> known;
  // Where the saved case and the repro script are, once they are written.
  fs::path case_file;
  fs::path repro_file;
  std::string replay_command;
  // For a failure on GPUs: what the same case does on CPU ranks.
  std::string on_cpu;

  const Finding& finding() const { return attempt.verdict.finding; }
  Code code() const { return flaky ? Code::kFlaky : finding().code; }
  Kind kind() const { return KindOf(code()); }
};

// Drawn cases that reached a verdict. Shrinking and experiments are not counted.
struct Tally {
  int compared = 0;
  int split = 0;
  int uneven = 0;
  int empty_shard = 0;
  std::map<int, int> by_world;

  void Add(const Tally& other);
  // One case. A `world` of 0 ran on no ranks.
  void Count(int world, const Spread& spread);
};

// A case that got no verdict.
struct Setback {
  Case test_case;
  std::string reason;
  // Whether the subject's declaration is at fault, and not its model on one device.
  bool misdeclared = false;
};

// A drawn case in which a step took the most memory.
struct MemoryPeak {
  Case test_case;
  StepMemory memory;
};

// What checking one property of one subject came to.
struct PropertyResult {
  std::string subject;
  fs::path file;
  std::string property;
  Tally tally;
  std::vector<Failure> failures;
  std::vector<Failure> known;
  std::vector<Setback> broken;
  std::vector<Setback> inconclusive;
  // Counts by reason.
  std::map<std::string, int> not_run;
  std::set<std::string> notes;
  double tolerance_used = 0;
  int interruptions = 0;
  double seconds = 0;
  // Whether the user named the property, so that comparing no case is a gap.
  bool asked = false;
  // By step and world size.
  std::map<std::pair<std::string, size_t>, MemoryPeak> peaks;
};

}  // namespace shardcheck
