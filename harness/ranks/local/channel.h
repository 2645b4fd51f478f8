#pragma once

#include <poll.h>

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "harness/core/base/clock.h"
#include "harness/core/base/json.h"

namespace shardcheck {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

// Both ends are closed on exec. Throws Unavailable.
std::pair<Descriptor, Descriptor> SocketPair();

struct Message {
  Json fields;
  std::string blob;
};

// A framed message, shared by all the ranks that are sent it.
using Packet = std::shared_ptr<const std::string>;
Packet Pack(const Json& fields, std::string_view blob = {});

// The driver's end of a socket to a child. It never blocks, so a stopped child cannot stop the
// driver. The framing is that of harness/python/shardcheck/_rank/wire.py.
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  // Queues `packet`, and `attachment` with it if there is one.
  void Send(Packet packet, Descriptor attachment = Descriptor());
  // Moves whatever can move in both directions, then returns the next whole message if any.
  std::optional<Message> Receive();

  // Whether the other end is gone.
  bool closed() const { return socket_.number() < 0; }
  void Close() { socket_ = Descriptor(); }
  // What to wait for before Receive can make progress.
  pollfd Interest() const;

 private:
  struct Outgoing {
    Packet packet;
    size_t sent;
    Descriptor attachment;
  };

  void Flush();
  std::optional<Message> TakeBuffered();

  Descriptor socket_;
  std::deque<Outgoing> outbox_;
  std::string inbox_;
};

// Waits until one of `interests` is ready, for at most `patience`. Throws Interrupted.
void Await(std::vector<pollfd> interests, Seconds patience);

}  // namespace shardcheck
