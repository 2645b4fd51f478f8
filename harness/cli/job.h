#pragma once

#include "harness/cli/options.h"
#include "harness/report/terminal.h"

namespace shardcheck {

// How a command that starts ranks ended.
struct JobResult {
  RunResult run;
  Json report;
  bool interrupted = false;
  // Whether a bisect should stop, since no other commit would do better.
  bool aborts = false;
};

// Runs one such command. Every way in which it can end becomes a result, and an error is printed.
JobResult RunJob(const Options& options, Terminal& terminal);

}  // namespace shardcheck
