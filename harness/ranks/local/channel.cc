#include "harness/ranks/local/channel.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>

#include "harness/core/base/interrupt.h"

namespace shardcheck {
namespace {

struct Lengths {
  uint64_t text;
  uint64_t blob;
};

ssize_t SendPart(int socket, std::string_view bytes, int attachment) {
  iovec part{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr header = {};
  header.msg_iov = &part;
  header.msg_iovlen = 1;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  if (attachment >= 0) {
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    std::memcpy(CMSG_DATA(rights), &attachment, sizeof(int));
  }
  return sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::pair<Descriptor, Descriptor> SocketPair() {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Unavailable(fmt::format("cannot open a socket to a rank: {}", std::strerror(errno)));
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Packet Pack(const Json& fields, std::string_view blob) {
  const std::string text = Dump(fields);
  const Lengths lengths{text.size(), blob.size()};
  std::string bytes(sizeof(lengths), '\0');
  std::memcpy(bytes.data(), &lengths, sizeof(lengths));
  bytes.append(text).append(blob);
  return std::make_shared<const std::string>(std::move(bytes));
}

void Channel::Send(Packet packet, Descriptor attachment) {
  outbox_.push_back({std::move(packet), 0, std::move(attachment)});
  Flush();
}

void Channel::Flush() {
  while (!outbox_.empty()) {
    Outgoing& next = outbox_.front();
    const ssize_t count =
        SendPart(socket_.number(), std::string_view(*next.packet).substr(next.sent),
                 next.attachment.number());
    if (count < 0) {
      // After any other error the reader finds the socket closed.
      if (errno != EAGAIN && errno != EINTR) outbox_.clear();
      return;
    }
    next.attachment = Descriptor();
    next.sent += count;
    if (next.sent == next.packet->size()) outbox_.pop_front();
  }
}

std::optional<Message> Channel::TakeBuffered() {
  Lengths lengths = {};
  if (inbox_.size() < sizeof(lengths)) return std::nullopt;
  std::memcpy(&lengths, inbox_.data(), sizeof(lengths));
  const std::string_view body = std::string_view(inbox_).substr(sizeof(lengths));
  if (body.size() < lengths.text || body.size() - lengths.text < lengths.blob) return std::nullopt;
  Message message{Json::parse(body.substr(0, lengths.text)),
                  std::string(body.substr(lengths.text, lengths.blob))};
  inbox_.erase(0, sizeof(lengths) + lengths.text + lengths.blob);
  return message;
}

std::optional<Message> Channel::Receive() {
  Flush();
  std::array<char, 1 << 16> buffer;
  while (true) {
    if (std::optional<Message> message = TakeBuffered()) return message;
    if (closed()) return std::nullopt;
    const ssize_t count = recv(socket_.number(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (count > 0) {
      inbox_.append(buffer.data(), count);
    } else {
      Close();
    }
  }
}

pollfd Channel::Interest() const {
  return {socket_.number(), static_cast<int16_t>(outbox_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
}

void Await(std::vector<pollfd> interests, Seconds patience) {
  ThrowIfInterrupted();
  poll(interests.data(), interests.size(), static_cast<int>(std::ceil(patience.count() * 1000)));
  ThrowIfInterrupted();
}

}  // namespace shardcheck
