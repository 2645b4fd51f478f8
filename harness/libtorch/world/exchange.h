#pragma once

#include <deque>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "harness/libtorch/world/request.h"

namespace shardcheck::internal {

// Calls that answer each other: one collective, or a send and its receive.
struct Meeting {
  // For a collective, by place in the group. For a transfer, the send and then the receive. One
  // that has not been made has no op.
  std::vector<Request> requests;
  size_t present = 0;
  bool transfer = false;
  bool mismatched = false;
  // An all-reduce's result, once a member has needed it.
  at::Tensor total;

  bool ready() const { return present == requests.size() && !mismatched; }
};

// One rank's call in a meeting.
struct Ticket {
  std::shared_ptr<Meeting> meeting;
  size_t slot = 0;

  const Request& request() const { return meeting->requests[slot]; }
  int rank() const { return request().call.members[request().index]; }
};

// Pairs up the calls of a simulated world. It knows nothing of threads.
class Exchange {
 public:
  // Members' collectives meet in the order made, and so do transfers with the same ends and tag.
  // `random` decides which of several waiting sends a receive from any source takes.
  Ticket Post(Request request, std::mt19937_64& random);

  // The first meeting whose calls disagree, or null.
  const Meeting* mismatch() const { return mismatch_.get(); }

  // The calls that still lack a partner, oldest first within a group.
  std::vector<Ticket> Unanswered() const;

 private:
  struct GroupState {
    // How many collectives each member has begun, and how many all of them have.
    std::vector<size_t> begun;
    size_t met = 0;
    std::deque<std::shared_ptr<Meeting>> collectives;
    std::vector<Ticket> transfers;
  };

  static Ticket PostCollective(GroupState& group, Request request);
  static Ticket PostTransfer(GroupState& group, Request request, std::mt19937_64& random);

  std::map<std::string, GroupState> groups_;
  std::shared_ptr<Meeting> mismatch_;
};

// Writes a call's results into its tensors. Requires a meeting that is ready.
void Deliver(const Ticket& ticket);

// The ranks that a call still waits for. Any one of them would do for a receive from any source.
std::vector<int> Absent(const Ticket& ticket);

}  // namespace shardcheck::internal
