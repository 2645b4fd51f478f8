#pragma once

#include "harness/report/run_result.h"

namespace shardcheck {

inline constexpr int kReportFormat = 1;

// The report that docs/reference/report.md describes.
Json JsonReport(const RunResult& run);

}  // namespace shardcheck
