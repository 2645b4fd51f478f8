#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/core/base/files.h"

namespace shardcheck {

struct ProcessResult {
  // As a shell gives it: 127 if the program did not start, 128 plus the number of a signal.
  int code = 0;
  // The end of what it printed, on both streams.
  std::string output;

  // The last few lines of the output that say anything.
  std::string LastLines(size_t count) const;
};

// Runs a program, found by PATH, to its end. No shell reads the words. An interrupt ends the
// program's process group, and then throws Interrupted.
ProcessResult RunProcess(const std::vector<std::string>& words,
                         const std::map<std::string, std::string>& environment = {});

// In a forked child: runs a program in a process group of its own, with its output in `log`.
[[noreturn]] void BecomeProgram(const std::vector<std::string>& words,
                                const std::map<std::string, std::string>& environment,
                                const fs::path& log);

// The code of a ProcessResult for a status that `wait` gave.
int ShellCode(int status);

// The file of the running program.
fs::path OwnExecutable();

}  // namespace shardcheck
