#pragma once

#include <mutex>
#include <string>
#include <string_view>

#include "harness/libtorch/subject/wire.h"
#include "harness/protocol/journal.h"
#include "shardcheck/outcome.h"

namespace shardcheck::internal {

// Keeps the journal of this process's ranks, and sends it to the driver. Any thread may use it.
class Reporter {
 public:
  explicit Reporter(Wire& wire) : wire_(wire) {}

  // Calls one of Journal's functions.
  template <typename Function, typename... Arguments>
  void Note(Function add, const Arguments&... arguments) {
    const std::lock_guard lock(mutex_);
    (journal_.*add)(arguments...);
  }

  void NoteCall(int rank, const LedgerEntry& call) {
    Note(&Journal::AddCall, rank,
         Call{call.op, call.group, call.members, call.peer, call.count, call.dtype, ""});
  }

  // Sends `fields`, with all that was noted since the last time.
  void Send(const Json& fields = Json::object()) {
    const std::lock_guard lock(mutex_);
    wire_.Send(Dump(fields), journal_.Take());
  }

  // The same without a lock or an allocation, for the handler of a fatal signal.
  void SendInCrash(std::string_view json) const noexcept { wire_.Send(json, journal_.bytes()); }

 private:
  Wire& wire_;
  std::mutex mutex_;
  Journal journal_;
};

}  // namespace shardcheck::internal
