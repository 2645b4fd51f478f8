#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/judge/wording.h"
#include "harness/report/map_json.h"
#include "harness/search/expected.h"
#include "harness/search/result.h"

namespace shardcheck {

enum ExitCode : uint8_t {
  kExitAgree = 0,
  kExitFinding = 1,
  kExitBadInput = 2,
  kExitUnchecked = 3,
  kExitInternal = 70,
};

// A command's verdict and exit code.
struct Conclusion {
  // Bad input outranks a finding, and a finding outranks a gap.
  static Conclusion Of(bool bad_input, bool has_finding, bool has_gap);

  // "agree", "disagree" or "unchecked".
  std::string verdict;
  int exit;
};

// One runner's part of a command that is split: number `index` of `count`, from 1.
struct RunnerShard {
  static constexpr int kCountMax = 1024;

  bool valid() const { return index >= 1 && index <= count && count <= kCountMax; }

  int index = 1;
  int count = 1;
};

// What tells a report's checks apart. All are empty in the findings of a checkpoint command.
struct CheckName {
  std::string subject;
  std::string file;
  std::string property;
  // The name of the suite's [[check]], and the folder of its goldens. Either may be empty.
  std::string check;
  std::string goldens;

  bool operator==(const CheckName&) const = default;
};

// A tensor's error in a grid of cells, row by row.
struct HeatMap {
  std::string key;
  std::vector<int64_t> shape;
  int rows = 0;
  int columns = 0;
  // The largest error beyond the tolerance. Negative where one side is not finite.
  std::vector<double> errors;
  // The rank that holds the cell's worst element.
  std::vector<int> ranks;
};

// Findings and checks keep their JSON entry in `stored`, beside the fields that are read from it.
// Whatever another release wrote there therefore passes through a merge.

struct ReportedFinding {
  // In the order in which findings are listed.
  enum class Status : uint8_t { kFound, kUnexpectedPass, kExpected, kKnown };

  bool fails() const { return status == Status::kFound || status == Status::kUnexpectedPass; }

  Status status = Status::kFound;
  CheckName name;
  std::string kind;
  // Empty in the reports of releases that had no codes.
  std::string code;
  std::vector<std::string> keys;
  std::vector<int> ranks;
  // Of its case.
  Json params;
  std::string message;
  std::shared_ptr<const HeatMap> heat;
  std::shared_ptr<const MapView> map;
  Json stored;
};

struct ReportedCheck {
  CheckName name;
  std::string torch;
  // "gloo on cpu".
  std::string backend;
  double seconds = 0;
  Tally cases;
  // The message of the first such case.
  std::optional<std::string> broken;
  std::optional<std::string> inconclusive;
  // Whether it is broken by its declaration, and not on one device.
  bool misdeclared = false;
  // Counts by reason.
  std::map<std::string, int> not_run;
  std::vector<std::string> notes;
  Json stored;
};

// What a command came to, in this process or on other runners. Users' text in it is raw.
struct RunReport {
  Conclusion conclusion() const;
  // False if bad input is all that there is to tell.
  bool HasMoreThanAnError() const { return !error || cases.compared > 0; }
  int64_t Count(ReportedFinding::Status status) const;
  // Those that fail on one device, and whose subject has no finding to show for its other cases.
  std::vector<const ReportedCheck*> BrokenChecks() const;
  // Whether there is a check of the subject and property that `failure` names.
  bool HasCheckFor(const ExpectedFailure& failure) const;

  // Adds the checks, findings, gaps and counts of `part`.
  void Add(RunReport part);
  // Says which of a suite's checks all of this report is from.
  void NameChecks(const std::string& check, const std::string& goldens);
  // Marks the findings that `failure` describes as expected. If its check ran to its end without
  // any finding, adds an unexpected pass.
  void Expect(const ExpectedFailure& failure);
  // Makes the first broken check the error. An expected finding does not excuse one.
  void RefuseBrokenSubjects();
  // Adds a gap for each thing that `baseline` checked and this did not: a check, a backend, a
  // device, a world size, or split tensors. A shard answers only for the checks that it has.
  void RequireCoverage(const RunReport& baseline);
  // Adds a gap if the report would pass although `compared` is 0.
  void RequireSome(int64_t compared);

  // "torch", "ranks", "device" and more. Empty if no interpreter started.
  Json environment = Json::object();
  uint64_t seed = 0;
  double seconds = 0;
  Tally cases;
  std::vector<ReportedCheck> checks;
  // Ordered by status.
  std::deque<ReportedFinding> findings;
  // Bad input, or a subject that fails on one device too.
  std::optional<std::string> error;
  // What could not be checked.
  std::vector<std::string> gaps;
  // What was left out on purpose, and why.
  std::vector<std::string> skipped;
  // What else the command came to.
  std::vector<std::string> notes;
  std::optional<RunnerShard> shard;
  // Whether the JSON has the lists of expected failures, as that of a suite or a merge does.
  bool gated = false;
  // The fields that only this command adds to the JSON.
  Json additions = Json::object();
  // Set by a command whose success is not agreement, such as `doctor` or `bisect`.
  std::optional<Conclusion> ruling;
  // A checkpoint command counts tensors in place of cases, and has a JSON document of its own.
  std::optional<int64_t> tensors;
  Json document;
};

}  // namespace shardcheck
