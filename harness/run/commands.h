#pragma once

#include <set>

#include "harness/report/terminal.h"
#include "harness/run/request.h"

namespace shardcheck {

inline constexpr const char* kOutOfMemory =
    "there is not enough memory; raise the limit of the job, or `ulimit -v`";

// `git bisect run` stops at any code above 127.
inline constexpr int kBisectAbort = 128;

// Does all that `request` asks: runs its command, prints, and writes the reports. Returns the exit
// code. Throws BadInput or Unavailable where no report can be written.
int Execute(const Request& request, Terminal& terminal);

// Ends a request that could be built only in part as bad input, and writes its reports.
int RefuseRequest(const Request& request, const std::string& problem, Terminal& terminal);

// Throws BadInput for a report that could not be written, or that would replace an input, an output
// of the command, or a file of a kind that commands read. That last is what a forgotten name does:
// `run --json a.py b.py`.
void RequireReportPaths(const Request& request);

// What one command that starts ranks came to.
struct Job {
  RunReport report;
  // With the evidence of their failures. RunJob adds them to the report when the command ends.
  std::vector<PropertyResult> results;
  // A gap for each property that was asked for, and that no check could be made of.
  Names unmet;
  // The subjects and properties that --shard gave to other runners.
  std::set<std::pair<std::string, std::string>> left_to_other_shards;
  bool interrupted = false;
  // Whether a bisect should stop, since no other commit would do better.
  bool aborts = false;

  bool left_all_to_others() const { return results.empty() && !left_to_other_shards.empty(); }
};

// Runs one such command. Every way in which it can end becomes a report, and an error is printed.
Job RunJob(const Request& request, Terminal& terminal);

// Those commands. Each adds to `job` as it goes, so that what it found outlasts an exception.
void RunSubjects(const Request& request, Terminal& terminal, Job& job);
void HuntPyTorch(const Request& request, Terminal& terminal, Job& job);
void ReplayCase(const Request& request, Terminal& terminal, Job& job);
void RecordGoldens(const Request& request, Terminal& terminal, Job& job);
void CheckGoldens(const Request& request, Terminal& terminal, Job& job);
void PrintMaps(const Request& request, Terminal& terminal, Job& job);
void ResumeScript(const Request& request, Terminal& terminal, Job& job);
void Doctor(const Request& request, Terminal& terminal, Job& job);
// What `shardcheck.on_ranks` runs: one test function, on the ranks of one world.
void CallOnRanks(const Request& request, Terminal& terminal, Job& job);

// Throws BadInput unless the request names a usable saved case of a Python subject.
void RequirePythonCase(const Request& request);

// The exit code of `replay --git-bisect`.
int BisectExit(const Request& request, const Job& job);

// Whether the command is `merge`, or a `run` with a suite, a shard or a baseline.
bool NeedsGate(const Request& request);

// These throw BadInput.
RunReport RunGate(const Request& request, Terminal& terminal);
RunReport BisectCase(const Request& request, Terminal& terminal);
void WriteStarter(const fs::path& folder, Terminal& terminal);

// Runs `inspect`, `diff` or `consolidate`, and writes its JSON, which has a form of its own.
RunReport RunCheckpointCommand(const Request& request, Terminal& terminal);

}  // namespace shardcheck
