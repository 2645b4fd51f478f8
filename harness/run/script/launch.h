// Runs a user's training script, and sees or interrupts what it does to its folder.
#pragma once

#include "harness/core/base/process.h"
#include "harness/watch/watch.h"

namespace shardcheck {

struct ScriptRun {
  ProcessResult result;
  FileRecord watched;
  Seconds duration{0};
  bool timed_out = false;
};

enum class Sight : uint8_t {
  // Every call of the command and of its descendants.
  kCalls,
  // What a look at the folder shows from time to time, whoever did it. A trap then kills soon after
  // its operation, and not at it.
  kLooks,
};

struct ScriptLaunch {
  std::vector<std::string> words;
  fs::path folder;
  Sight sight = Sight::kCalls;
  std::optional<Seconds> patience;
};

// No process of the command outlives the call, nor this program. Throws Interrupted or Unavailable.
ScriptRun RunScript(const ScriptLaunch& launch, std::optional<Trap> trap = std::nullopt);

}  // namespace shardcheck
