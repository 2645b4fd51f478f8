#include "harness/libtorch/world/exchange.h"

#include <algorithm>

namespace shardcheck::internal {
namespace {

constexpr size_t kSend = 0;
constexpr size_t kReceive = 1;

bool Answers(const Request& send, const Request& receive) {
  return send.call.tag == receive.call.tag && send.sends[receive.index].tensor.defined() &&
         receive.receives[send.index].tensor.defined();
}

Ticket Seat(std::shared_ptr<Meeting> meeting, size_t slot, Request request) {
  meeting->requests[slot] = std::move(request);
  ++meeting->present;
  return {std::move(meeting), slot};
}

}  // namespace

Ticket Exchange::Post(Request request, std::mt19937_64& random) {
  GroupState& group = groups_[request.call.group];
  const bool transfer = request.call.op == "send" || request.call.op == "recv";
  Ticket ticket = transfer ? PostTransfer(group, std::move(request), random)
                           : PostCollective(group, std::move(request));
  if (ticket.meeting->mismatched && !mismatch_) mismatch_ = ticket.meeting;
  return ticket;
}

Ticket Exchange::PostCollective(GroupState& group, Request request) {
  const size_t size = request.call.members.size();
  const size_t slot = request.index;
  group.begun.resize(size);
  const size_t position = group.begun[slot]++ - group.met;
  if (position == group.collectives.size()) {
    group.collectives.push_back(std::make_shared<Meeting>(Meeting{std::vector<Request>(size)}));
  }
  std::shared_ptr<Meeting> meeting = group.collectives[position];
  for (const Request& other : meeting->requests) {
    if (!other.call.op.empty() && !Agree(other, request)) meeting->mismatched = true;
  }
  if (meeting->present + 1 == size) {
    group.collectives.pop_front();
    ++group.met;
  }
  return Seat(std::move(meeting), slot, std::move(request));
}

Ticket Exchange::PostTransfer(GroupState& group, Request request, std::mt19937_64& random) {
  const size_t slot = request.call.op == "send" ? kSend : kReceive;
  // Where each rank's oldest call that would do stands in the list.
  std::map<int, size_t> partners;
  for (size_t i = 0; i < group.transfers.size(); ++i) {
    const Request& other = group.transfers[i].request();
    if (slot == kSend ? Answers(request, other) : Answers(other, request)) {
      partners.emplace(other.index, i);
    }
  }
  if (partners.empty()) {
    auto meeting = std::make_shared<Meeting>(Meeting{std::vector<Request>(2), 0, true});
    return group.transfers.emplace_back(Seat(std::move(meeting), slot, std::move(request)));
  }
  const size_t chosen = std::next(partners.begin(), random() % partners.size())->second;
  std::shared_ptr<Meeting> meeting = group.transfers[chosen].meeting;
  const LedgerEntry& other = group.transfers[chosen].request().call;
  meeting->mismatched = other.count != request.call.count || other.dtype != request.call.dtype;
  group.transfers.erase(group.transfers.begin() + chosen);
  return Seat(std::move(meeting), slot, std::move(request));
}

std::vector<Ticket> Exchange::Unanswered() const {
  std::vector<Ticket> tickets;
  for (const auto& [name, group] : groups_) {
    for (const std::shared_ptr<Meeting>& meeting : group.collectives) {
      for (size_t slot = 0; slot < meeting->requests.size(); ++slot) {
        if (!meeting->requests[slot].call.op.empty()) tickets.push_back({meeting, slot});
      }
    }
    tickets.insert(tickets.end(), group.transfers.begin(), group.transfers.end());
  }
  return tickets;
}

void Deliver(const Ticket& ticket) {
  Meeting& meeting = *ticket.meeting;
  const Request& own = ticket.request();
  if (own.call.reduce.empty()) {
    for (const Request& other : meeting.requests) {
      if (meeting.transfer && &other == &own) continue;
      CopySpan(other.sends[own.index], own.receives[other.index]);
    }
    return;
  }
  const Span& target = own.receives[own.index];
  if (target.count == 0) return;
  if (own.call.op != "all_reduce" || !meeting.total.defined()) {
    meeting.total = ReduceFor(meeting.requests, own.index);
  }
  CopySpan({meeting.total, 0, target.count}, target);
}

std::vector<int> Absent(const Ticket& ticket) {
  const Meeting& meeting = *ticket.meeting;
  const LedgerEntry& call = ticket.request().call;
  if (meeting.present == meeting.requests.size()) return {};
  if (meeting.transfer && call.peer >= 0) return {call.peer};
  std::vector<int> absent;
  for (size_t i = 0; i < call.members.size(); ++i) {
    const int member = call.members[i];
    if (meeting.transfer ? member != ticket.rank() : meeting.requests[i].call.op.empty()) {
      absent.push_back(member);
    }
  }
  return absent;
}

}  // namespace shardcheck::internal
