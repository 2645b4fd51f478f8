#pragma once

#include <string>
#include <vector>

#include "harness/report/run_report.h"

namespace shardcheck {

// Adds a check for each result, its findings and known bugs, and a gap where it is inconclusive or
// its subject never ran. Requires a report without findings, whose environment is set.
void AddResults(const std::vector<PropertyResult>& results, RunReport& report);

// "world=2 tiles=3 width=1 float32 fsdp2(model) load=full".
std::string DescribeCase(const Case& test_case);

// The finding's message, marked if the failure is flaky.
std::string MessageOf(const Failure& failure);

// The fields of a finding that say how a save was interrupted, and what it `left`.
Json EncodeInterruption(const Interruption& interruption, const std::vector<FolderEntry>& left);

}  // namespace shardcheck
