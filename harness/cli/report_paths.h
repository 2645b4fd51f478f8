#pragma once

#include "harness/cli/options.h"

namespace shardcheck {

// Throws BadInput for a report that could not be written, or that would replace an input, an output
// of the command, or a file of a kind that commands read. That last is what a forgotten name does:
// `run --json a.py b.py`.
void RequireReportPaths(const Options& options);

}  // namespace shardcheck
