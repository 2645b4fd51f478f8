#include "harness/libtorch/subject/wire.h"

#include <c10/util/Exception.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace shardcheck::internal {

std::optional<Message> Wire::Receive() {
  std::array<uint64_t, 2> lengths = {};
  if (!Read(reinterpret_cast<char*>(lengths.data()), sizeof(lengths))) return std::nullopt;
  std::string body(lengths[0] + lengths[1], '\0');
  if (!Read(body.data(), body.size())) return std::nullopt;
  return Message{Json::parse(body.data(), body.data() + lengths[0]), body.substr(lengths[0])};
}

Descriptor Wire::TakeAttachment() {
  TORCH_INTERNAL_ASSERT(!attachments_.empty());
  Descriptor oldest = std::move(attachments_.front());
  attachments_.pop_front();
  return oldest;
}

void Wire::Send(std::string_view json, std::string_view blob) const noexcept {
  const std::array<uint64_t, 2> lengths = {json.size(), blob.size()};
  std::array<std::string_view, 3> left = {
      std::string_view(reinterpret_cast<const char*>(lengths.data()), sizeof(lengths)), json, blob};
  // In one call, since each may wake the driver.
  while (!left[1].empty() || !left[2].empty()) {
    std::array<iovec, 3> parts = {};
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i] = {const_cast<char*>(left[i].data()), left[i].size()};
    }
    msghdr header = {};
    header.msg_iov = parts.data();
    header.msg_iovlen = parts.size();
    const ssize_t count = sendmsg(socket_.number(), &header, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    size_t sent = std::max<ssize_t>(count, 0);
    for (std::string_view& part : left) {
      const size_t taken = std::min(sent, part.size());
      part.remove_prefix(taken);
      sent -= taken;
    }
  }
}

bool Wire::Read(char* data, size_t size) {
  while (size > 0) {
    iovec part{data, size};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
    msghdr header = {};
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    const ssize_t count = recvmsg(socket_.number(), &header, MSG_CMSG_CLOEXEC);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    if (cmsghdr* rights = CMSG_FIRSTHDR(&header)) {
      int attachment = -1;
      std::memcpy(&attachment, CMSG_DATA(rights), sizeof(attachment));
      attachments_.emplace_back(attachment);
    }
    data += count;
    size -= count;
  }
  return true;
}

}  // namespace shardcheck::internal
