#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "harness/libtorch/world/wording.h"
#include "shardcheck/outcome.h"

namespace shardcheck::internal {

// A rank's end of the pipe to the process that forked it.
class RankReporter {
 public:
  explicit RankReporter(int pipe) : pipe_(pipe) {}

  void Called(const LedgerEntry& call) const;
  void Raised(const Thrown& thrown) const;
  void Finished() const;

 private:
  int pipe_;
};

// A forked child that runs one rank. It is killed when this object or its thread ends.
class RankProcess {
 public:
  // Once `run` returns, the child waits to be killed: were it to leave, its innocent peers would
  // fail on their closed connections. What `run` throws is reported. Throws std::system_error.
  explicit RankProcess(const std::function<void(const RankReporter&)>& run);
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  ~RankProcess();

  // Readable when Update() has something to do, and -1 once the child has closed its end.
  int pipe() const { return pipe_; }
  // Takes in what the child has reported, and whether it died. Does not block.
  void Update();
  // Stops the child and updates. A child that was dying is then known to be dead, even if a peer
  // noticed first.
  void Freeze();

  RankOutcome::Ending ending() const { return outcome_.ending; }
  // All that is known, for DecodeRecord in any process.
  const std::string& record() const { return record_; }

 private:
  void ReadPipe();
  void Reap(int options);

  pid_t pid_ = -1;
  int pipe_ = -1;
  std::string record_;
  // How much of `record_` is in `outcome_`.
  size_t applied_ = 0;
  RankOutcome outcome_{RankOutcome::Ending::kRunning};
};

RankOutcome DecodeRecord(const std::string& record);

}  // namespace shardcheck::internal
