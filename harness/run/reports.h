#pragma once

#include <set>
#include <string>
#include <vector>

#include "harness/report/run_result.h"
#include "harness/run/suite.h"

namespace shardcheck {

// A gate works on JSON reports, since it must also judge those that other runners wrote.

inline constexpr int kShardsMax = 1024;

// A report in which nothing has run.
Json EmptyReport();

// Throws BadInput if the file is not the report of a check.
Json ReadReport(const fs::path& path);

// Adds the checks, findings, gaps and counts of `part` to `whole`.
void AddReport(const Json& part, Json& whole);

// Which shards of one split have reported.
class ShardTally {
 public:
  // `shard` is a report's [K, N]. Throws BadInput for one that is there twice, or of another split.
  void Add(const fs::path& path, const Json& shard);
  // One for each shard that is missing.
  std::vector<std::string> Gaps() const;

 private:
  std::set<int> seen_;
  int count_ = 0;
};

// Adds the reports of one suite's shards. A shard that is missing becomes a gap. Throws BadInput
// for one that is there twice, or is of another split.
Json MergeShards(const std::vector<fs::path>& paths);

// Whether the report has a check of the subject and property that `failure` names.
bool HasCheckFor(const ExpectedFailure& failure, const Json& report);

// Moves the findings that `failure` describes to "expected". If its check ran to its end without
// one, adds to "unexpected_passes".
void ApplyExpectedFailure(const ExpectedFailure& failure, Json& report);

// A finding excuses its subject's broken cases, but an expected one does not. Sets the error.
void NoteBrokenSubjects(Json& report);

// Adds a gap for each thing that `baseline` checked and `report` did not: a check, a backend, a
// device, a world size, or split tensors. A shard answers only for the checks that it has.
void RequireCoverage(const Json& baseline, Json& report);

// Sets the verdict from the rest of the report, and returns its exit code.
ExitCode SettleVerdict(Json& report);

}  // namespace shardcheck
