#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "harness/core/compare/tolerance.h"

namespace shardcheck {

// When one case shows several of the first six, the earliest is reported: it explains the rest.
enum class Kind : uint8_t {
  kKeys,
  kShape,
  kDType,
  kTie,
  kLayout,
  kValues,
  kRaised,
  kAccepted,
  kCrash,
  kHang,
  kFlaky,
  kLeak,
  kMemory,
};

// As in reports: "values".
std::string_view Name(Kind kind);
const std::vector<std::string>& KindNames();
// For people: "wrong values".
std::string_view Headline(Kind kind);

// In place of a rank's number: the single device.
inline constexpr int kOneDevice = -1;
// And the files that ranks wrote.
inline constexpr int kInFiles = -2;

// "rank 1", "ranks 0-2" or "one device".
std::string Who(const std::vector<int>& ranks);

// One labelled line of an explanation. The text may have several lines.
struct Line {
  std::string label;
  std::string text;
};

// The step of a finding in which the single device departs from a golden.
inline constexpr const char* kSingleDeviceStep = "single device";

struct Finding {
  Kind kind = Kind::kValues;
  // The step that went wrong: "shard", "load", "save" and so on.
  std::string step;
  // For an exception or a crash: its type, and the innermost file and function. Otherwise `site`
  // tells apart the things that one step can get wrong.
  std::string error_type;
  std::string site;
  std::vector<std::string> keys;
  // Those at fault, not their victims.
  std::vector<int> ranks;
  // Complete in itself.
  std::string message;
  std::vector<Line> lines;

  // What stays the same while a case shrinks: no ranks, shapes, keys or line numbers.
  std::string Signature() const;
  // Whether the case's later steps were never run.
  bool CutsCaseShort() const;
};

struct Verdict {
  enum class Outcome : uint8_t {
    kAgree,
    kFinding,
    kBroken,        // The subject fails on one device too.
    kInconclusive,  // It ran, and nothing follows from what was seen.
    kNotRun,        // A rule excludes it, or a capability is missing.
  };

  static Verdict Of(Finding finding);
  static Verdict Of(Outcome outcome, std::string reason);

  bool agrees() const { return outcome == Outcome::kAgree; }
  bool found() const { return outcome == Outcome::kFinding; }

  Outcome outcome = Outcome::kAgree;
  Finding finding;
  // For the last three outcomes.
  std::string reason;
  // What the user should know about what was and was not compared.
  std::set<std::string> notes;
  // The largest part of a tolerance that was used, from 0 to 1.
  double tolerance_used = 0;
};

}  // namespace shardcheck
