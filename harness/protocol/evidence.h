#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/protocol/hook_trace.h"

namespace shardcheck {

struct Frame {
  std::string file;
  int line = 0;
  std::string function;
};

// Outermost first.
using Frames = std::vector<Frame>;

// A collective, a send or a receive, as a rank began it. Ranks are global.
struct Call {
  // "all_gather", whichever of c10d's variants was used.
  std::string op;
  std::string group;
  std::vector<int> members;
  // The root, the source or the destination; otherwise -1.
  int peer = -1;
  int64_t count = 0;
  std::string dtype;
  std::string step;
  // Whether a thread of the user's made it, so that the rank need not be waiting for it.
  bool background = false;
};

enum class Ending : uint8_t { kRunning, kFinished, kRaised, kCrashed };

// Everything that one process did for one request.
struct RankRecord {
  Ending ending = Ending::kRunning;
  // The last step that began, and how many did.
  std::string step;
  int steps_begun = 0;
  std::map<std::string, Report> reports;
  std::vector<Call> calls;
  // For the last step of each label, if a hook of the subject's called PyTorch in it.
  std::map<std::string, HookTrace> hooks;
  // An exception's type and text; for a crash, "SIGSEGV" or "exit code 3" and no text.
  std::string error_type;
  std::string error_text;
  // Where it raised, crashed or stands. Empty if unknown.
  Frames stack;
  // Whether a raise statement or an assertion made the exception.
  bool deliberate = false;
  // The end of what it printed.
  std::string log;
  // Settings that outlast a case, as the rank left them.
  Json global_state;
  // Whether its GPU had little memory left, once the rank had given up all that it could.
  bool gpu_is_full = false;
  // The values of a large report that is still arriving.
  std::shared_ptr<Spool> spool;

  // Null if the step that makes it was not reached.
  const Report* Find(const std::string& name) const;
  // Adds a message from the rank.
  void Apply(const Json& message, std::string_view blob);
};

// What a world did with one request.
struct Evidence {
  enum class End : uint8_t {
    kFinished,  // Every rank.
    kFailed,    // A rank raised or crashed.
    kDeadlock,  // Proved from the ranks' calls.
    kTimeout,   // A deadline passed, which proves nothing.
  };
  End end = End::kFinished;
  std::vector<RankRecord> ranks;
  // A simulated world proves its own deadlocks, and sees more in a call than a ledger does.
  struct Proof {
    std::string step;
    std::vector<int> at_fault;
    std::string text;
  };
  std::optional<Proof> proof;
  // Whether these processes had run no case before.
  bool fresh = false;
  // Whether they are fit to run another.
  bool survived = false;
};

Frames DecodeFrames(const Json& frames);

// The main thread's stack in the last dump that Python's faulthandler wrote into `text`.
Frames ParseStackDump(std::string_view text);

// Whether a Python rank's dump has reached its outermost frame, the bootstrap.
inline bool IsWholeDump(const Frames& stack) {
  return !stack.empty() && stack.front().file == "<string>";
}

// `frames` without those of shardcheck's own plumbing and of Python's import machinery.
Frames ForeignFrames(const Frames& frames);

bool IsInTorch(const Frame& frame);

// "model.py:12 in load".
std::string Describe(const Frame& frame);

// "all_gather of 12 float32 among ranks 0-1".
std::string Describe(const Call& call);

}  // namespace shardcheck
