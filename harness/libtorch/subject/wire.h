#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "harness/ranks/local/channel.h"

namespace shardcheck::internal {

// A server's or a rank's end of the socket to the driver. It blocks.
class Wire {
 public:
  explicit Wire(Descriptor socket) : socket_(std::move(socket)) {}

  int number() const { return socket_.number(); }

  // Nothing once the driver is gone.
  std::optional<Message> Receive();
  // The oldest descriptor that came with a message. Requires that there is one.
  Descriptor TakeAttachment();

  // It allocates nothing. A failure shows in the next Receive.
  void Send(std::string_view json, std::string_view blob = {}) const noexcept;

 private:
  bool Read(char* data, size_t size);

  Descriptor socket_;
  std::deque<Descriptor> attachments_;
};

}  // namespace shardcheck::internal
