#pragma once

// How a program with C++ subjects differs from Python ranks. It takes the same requests, but each
// message from one of its ranks carries a Journal, and one process may host a simulated world.

#include <string>
#include <string_view>

#include "harness/protocol/evidence.h"

namespace shardcheck {

// A program is built against one release and driven by another. Raise this with any change to the
// messages, the steps or the packing.
inline constexpr int kProgramProtocol = 1;

// A fork server of either kind finds the driver's socket here.
inline constexpr int kServerDescriptor = 3;

// The driver starts a program with this argument, and with this variable set.
inline constexpr const char* kServeFlag = "--shardcheck-serve";
inline constexpr const char* kServeVariable = "SHARDCHECK_SERVING";
// With this and a saved case's path, a program replays the case without a driver.
inline constexpr const char* kReplayFlag = "--shardcheck-replay";

// Gathers the messages of a process that simulates ranks.
class HostedWorld {
 public:
  explicit HostedWorld(int size);

  // Throws Unavailable if the world could not start.
  void Apply(const Json& message, std::string_view journal);
  // Blames the rank that the process named as it died. If it named none, any could be at fault.
  void NoteDeath(const std::string& how);

  bool over() const { return over_; }
  // A world that is not over has timed out.
  Evidence evidence() && { return std::move(evidence_); }

 private:
  Evidence evidence_;
  int dying_rank_ = -1;
  bool over_ = false;
};

}  // namespace shardcheck
