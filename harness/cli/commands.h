#pragma once

#include "harness/cli/options.h"
#include "harness/report/terminal.h"

namespace shardcheck {

// Each command adds to `run` as it goes, so that what it found outlasts an exception.

void RunSubjects(const Options& options, Terminal& terminal, RunResult& run);
void ReplayCase(const Options& options, Terminal& terminal, RunResult& run);
void CheckGoldens(const Options& options, Terminal& terminal, RunResult& run);

// The exit code of `replay --git-bisect`, for a replay that read its case.
int BisectExit(const Options& options, const RunResult& run);

// These compare nothing. They return the fields that they add to the JSON report.

Json RecordGoldens(const Options& options, Terminal& terminal, RunResult& run);
Json Doctor(const Options& options, Terminal& terminal, RunResult& run);

// Runs `inspect`, `diff` or `consolidate`, writes its reports, and returns its exit code.
int RunCheckpointCommand(const Options& options, Terminal& terminal);

}  // namespace shardcheck
