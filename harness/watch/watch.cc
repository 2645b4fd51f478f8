#include "harness/watch/watch.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "harness/core/base/errors.h"
#include "harness/watch/family.h"

namespace shardcheck {
namespace {

constexpr int kLookMilliseconds = 2;
constexpr int kQuietLooksMin = 3;
// Members that spin, or train on beside a save, never settle.
constexpr Seconds kHoldMax{2};
constexpr Seconds kDeathPatience{10};

sockaddr_un AddressIn(const Descriptor& place) {
  sockaddr_un address = {AF_UNIX};
  std::snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/socket",
                place.number());
  return address;
}

// A rank's number, with a descriptor beside it.
struct Greeting {
  Greeting() {
    header.msg_iov = &buffer;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  Greeting(const Greeting&) = delete;
  Greeting& operator=(const Greeting&) = delete;

  int32_t rank = 0;
  iovec buffer = {&rank, sizeof(rank)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  msghdr header = {};
};

void Respond(const Descriptor& listener, const seccomp_notif& call, int error = 0) {
  seccomp_notif_resp response = {.id = call.id, .error = -error};
  if (error == 0) response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
  ioctl(listener.number(), SECCOMP_IOCTL_NOTIF_SEND, &response);
}

}  // namespace

FileWatch::FileWatch(const fs::path& folder, std::optional<Trap> trap)
    : folder_(fs::canonical(folder)),
      trap_(std::move(trap)),
      place_(open(scratch_.path().c_str(), O_PATH | O_CLOEXEC)),
      door_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const sockaddr_un address = AddressIn(place_);
  if (bind(door_.number(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      listen(door_.number(), SOMAXCONN) != 0) {
    throw Unavailable(fmt::format("cannot make a socket in {}: {}", scratch_.path().string(),
                                  std::strerror(errno)));
  }
  thread_ = std::thread([this] { Serve(); });
}

FileWatch::~FileWatch() {
  if (thread_.joinable()) Finish();
}

bool FileWatch::Join(const std::vector<sock_filter>& filter) const {
  const Descriptor door(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_un address = AddressIn(place_);
  if (connect(door.number(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
    return false;
  const Descriptor listener(InstallFilter(filter));
  const int number = listener.number();
  Greeting greeting;
  cmsghdr& rights = *CMSG_FIRSTHDR(&greeting.header);
  rights = {CMSG_LEN(sizeof(number)), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(&rights), &number, sizeof(number));
  Signal signal = Signal::kArm;
  return number >= 0 && sendmsg(door.number(), &greeting.header, MSG_NOSIGNAL) > 0 &&
         send(door.number(), &signal, 1, MSG_NOSIGNAL) == 1 &&
         recv(door.number(), &signal, 1, 0) == 1;
}

FileRecord FileWatch::Finish() {
  finishing_ = true;
  thread_.join();
  return std::move(watched_);
}

void FileWatch::Serve() {
  std::optional<Clock::time_point> finishing_since;
  while (true) {
    std::vector<pollfd> interests = {{door_.number(), POLLIN}};
    for (const Member& member : members_) {
      interests.push_back({member.socket.number(), POLLIN});
      interests.push_back({member.listener.number(), POLLIN});
    }
    if (poll(interests.data(), interests.size(), kLookMilliseconds) > 0) quiet_looks_ = 0;
    for (size_t i = 0; 2 * i + 1 < interests.size(); ++i) {
      Member& member = members_[i];
      if (interests[2 * i + 1].revents != 0) Hear(member);
      if ((interests[2 * i + 2].revents & POLLIN) != 0) Answer(member);
      // The last process under the filter has ended.
      if ((interests[2 * i + 2].revents & POLLHUP) != 0) member.listener = Descriptor();
    }
    if (interests[0].revents != 0) Admit();

    const auto has_delayed = [](const Member& member) { return !member.delayed.empty(); };
    if (caught_ != nullptr && (HasSettled() || Since(held_since_) > kHoldMax)) {
      Interrupt();
    } else if (std::ranges::any_of(members_, has_delayed) &&
               (HasSettled() || Since(held_since_) > kHoldMax)) {
      for (Member& member : members_) Release(member);
    }
    if (!finishing_) continue;
    if (!finishing_since) finishing_since = Clock::now();
    const auto lives = [](const Member& member) { return member.listener.number() >= 0; };
    if (std::ranges::none_of(members_, lives) || Since(*finishing_since) > kDeathPatience) return;
  }
}

void FileWatch::Admit() {
  Member& member = members_.emplace_back();
  member.socket = Descriptor(accept4(door_.number(), nullptr, nullptr, SOCK_CLOEXEC));
  ucred peer = {};
  socklen_t size = sizeof(peer);
  getsockopt(member.socket.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  member.pid = peer.pid;
}

void FileWatch::Hear(Member& member) {
  Greeting message;
  const ssize_t size = recvmsg(member.socket.number(), &message.header, MSG_CMSG_CLOEXEC);
  if (size <= 0) {
    member.socket = Descriptor();
  } else if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header)) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights), sizeof(number));
    member.listener = Descriptor(number);
    member.rank = message.rank;
  } else {
    const auto signal = static_cast<Signal>(message.rank);
    member.armed |= signal == Signal::kArm;
    member.delays |= signal == Signal::kDelay;
    if (signal == Signal::kRelease) Release(member);
    send(member.socket.number(), &signal, 1, MSG_NOSIGNAL);
  }
}

void FileWatch::Answer(Member& member) {
  seccomp_notif call = {};
  if (ioctl(member.listener.number(), SECCOMP_IOCTL_NOTIF_RECV, &call) != 0 || member.killed)
    return;
  std::optional<FileOperation> stopped =
      member.armed || member.delays ? ReadCall(call, folder_) : std::nullopt;
  if (!stopped) return Respond(member.listener, call);
  FileOperation& operation = *stopped;
  if (member.delays && static_cast<pid_t>(call.pid) != member.pid) {
    held_since_ = Clock::now();
    return member.delayed.push_back(call);
  }
  if (operation.kind == FileOperation::Kind::kWrite && operation.path == member.full)
    return Respond(member.listener, call, ENOSPC);
  operation.rank = member.rank;
  if (member.armed) watched_.operations.push_back(operation);
  if (!member.armed || !trap_ || watched_.interruption || !trap_->springs(operation))
    return Respond(member.listener, call);
  watched_.interruption = {trap_->misfortune, operation};
  caught_ = &member;
  caught_call_ = call;
  held_since_ = Clock::now();
}

void FileWatch::Release(Member& member) {
  member.delays = false;
  for (const seccomp_notif& call : std::exchange(member.delayed, {}))
    Respond(member.listener, call);
}

bool FileWatch::HasSettled() {
  const auto sleeps = [](const Member& member) { return IsAsleep(member.pid); };
  quiet_looks_ = std::ranges::all_of(members_, sleeps) ? quiet_looks_ + 1 : 0;
  return quiet_looks_ >= kQuietLooksMin;
}

void FileWatch::Interrupt() {
  Member& victim = *std::exchange(caught_, nullptr);
  Interruption& interruption = watched_.interruption.value();
  // A caller that has died meanwhile may have left its number to another process.
  if (ioctl(victim.listener.number(), SECCOMP_IOCTL_NOTIF_ID_VALID, &caught_call_.id) != 0) return;
  if (trap_.value().halfway && interruption.operation.bytes > 1)
    interruption.written = WriteHalf(caught_call_);
  if (interruption.misfortune == Misfortune::kFullDisk) {
    if (interruption.operation.kind == FileOperation::Kind::kWrite)
      victim.full = interruption.operation.path;
    return Respond(victim.listener, caught_call_, ENOSPC);
  }
  for (Member& member : members_) {
    if (&member != &victim && interruption.misfortune == Misfortune::kKillOne) continue;
    // Its descendants get no more answers, and are ended by whoever started it.
    member.killed = true;
    if (member.listener.number() >= 0) kill(member.pid, SIGKILL);
  }
}

std::optional<std::string> WhyNoWatch() {
  static const int error = [] {
    const std::vector<sock_filter> filter = {BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const pid_t child = fork();
    if (child == 0) _exit(InstallFilter(filter) >= 0 ? 0 : errno);
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
  }();
  if (error == 0) return std::nullopt;
  return fmt::format(
      "file operations cannot be watched here: that needs seccomp's user notifications, from Linux "
      "5.8 on ({})",
      std::strerror(error));
}

}  // namespace shardcheck
