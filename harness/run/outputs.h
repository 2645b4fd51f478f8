#pragma once

#include "harness/report/terminal.h"
#include "harness/run/request.h"

namespace shardcheck {

// Throws BadInput for a report that could not be written, or that would replace an input, an output
// of the command, or a file of a kind that commands read. That last is what a forgotten name does:
// `run --json a.py b.py`.
void RequireReportPaths(const Request& request);

// Requires those paths before a long run, and keeps GitHub from obeying what the run prints.
void BeginReports(const Request& request, Terminal& terminal);

// Whether a report other than JSON is asked for.
bool WantsRenderings(const Outputs& outputs);

// Writes JUnit, HTML and Markdown, and GitHub's summary and annotations.
void WriteRenderings(const Request& request, const RunReport& report, Terminal& terminal);

// Writes those and the JSON.
void WriteReports(const Request& request, const RunReport& report, Terminal& terminal);

}  // namespace shardcheck
