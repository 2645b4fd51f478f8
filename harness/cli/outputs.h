#pragma once

#include "harness/cli/options.h"
#include "harness/report/render/view.h"
#include "harness/report/terminal.h"

namespace shardcheck {

// Throws BadInput now for a report that could not be written after a long run, or must not be.
void BeginReports(const Options& options, Terminal& terminal);

// Whether a report other than JSON is asked for.
bool WantsRenderings(const Options& options);

// Writes JUnit, HTML and Markdown, and GitHub's summary and annotations.
void WriteRenderings(const Options& options, const ReportView& view, Terminal& terminal);

// Writes those and the JSON.
void WriteReports(const Options& options, const Json& report, Terminal& terminal);

}  // namespace shardcheck
