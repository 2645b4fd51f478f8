#pragma once

#include "harness/cli/options.h"
#include "harness/report/terminal.h"

namespace shardcheck {

inline constexpr const char* kOutOfMemory =
    "there is not enough memory; raise the limit of the job, or `ulimit -v`";

// Each command adds to `run` as it goes, so that what it found outlasts an exception.

void RunSubjects(const Options& options, Terminal& terminal, RunResult& run);
// Adds the hunt's coverage to `additions`.
void HuntPyTorch(const Options& options, Terminal& terminal, RunResult& run, Json& additions);
void ReplayCase(const Options& options, Terminal& terminal, RunResult& run);
void CheckGoldens(const Options& options, Terminal& terminal, RunResult& run);
// What `shardcheck.on_ranks` runs: one test function, on the ranks of one world.
void CallOnRanks(const Options& options, Terminal& terminal, RunResult& run);

// Throws BadInput unless the options name a usable saved case of a Python subject.
void RequirePythonCase(const Options& options);

// The exit code of `replay --git-bisect`, for a replay that read its case.
int BisectExit(const Options& options, const RunResult& run);

// These compare nothing. They return the fields that they add to the JSON report.

Json RecordGoldens(const Options& options, Terminal& terminal, RunResult& run);
Json Doctor(const Options& options, Terminal& terminal, RunResult& run);

struct Conclusion {
  Json report;
  int code;
};

// Whether the command is `merge`, or a `run` with a suite, a shard or a baseline.
bool NeedsGate(const Options& options);

// These throw BadInput.
Conclusion RunGate(const Options& options, Terminal& terminal);
Conclusion BisectCase(const Options& options, Terminal& terminal);
void WriteStarter(const fs::path& folder, Terminal& terminal);

// Runs `inspect`, `diff` or `consolidate`, writes its reports, and returns its exit code.
int RunCheckpointCommand(const Options& options, Terminal& terminal);

}  // namespace shardcheck
