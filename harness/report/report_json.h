#pragma once

#include "harness/report/run_report.h"

namespace shardcheck {

// The JSON report, which the manual's reference describes.

inline constexpr int kReportFormat = 1;

std::string ReportJson(const RunReport& report);
Json EncodeTally(const Tally& tally);

// Throws BadInput, naming the file, unless it is the report of a command that checks subjects.
RunReport ReadReport(const fs::path& path);

// These throw a Json::exception or BadInput for an entry that is not ours. They leave `stored`
// empty, since the findings of a large diff would take several times the memory with it.
ReportedFinding DecodeFinding(const Json& entry, ReportedFinding::Status status);
ReportedCheck DecodeCheck(const Json& entry);

}  // namespace shardcheck
