#include "harness/ranks/cluster/tcp.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace shardcheck {
namespace {

constexpr int kSilenceSecondsMax = 10;

[[noreturn]] void FailNetwork(std::string_view what) {
  throw Unavailable(fmt::format("cannot {}: {}", what, std::strerror(errno)));
}

template <typename Value>
void SetOption(const Descriptor& socket, int level, int option, Value value) {
  setsockopt(socket.number(), level, option, &value, sizeof(value));
}

void WatchConnection(const Descriptor& socket) {
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 2);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000 * kSilenceSecondsMax);
}

// An address's host and port, in digits. IPv4 reads the same through an IPv6 socket.
std::pair<std::string, std::string> Spell(const sockaddr* address) {
  constexpr std::string_view kMapped = "::ffff:";
  std::array<char, NI_MAXHOST> host = {};
  std::array<char, NI_MAXSERV> port = {};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string text = host.data();
  return {text.substr(text.starts_with(kMapped) ? kMapped.size() : 0), port.data()};
}

std::pair<std::string, std::string> OwnEnd(const Descriptor& socket) {
  sockaddr_storage address = {};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (getsockname(socket.number(), generic, &size) != 0) FailNetwork("read a socket's address");
  return Spell(generic);
}

}  // namespace

Descriptor ListenAnywhere() {
  for (const int family : {AF_INET6, AF_INET}) {
    Descriptor listener(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (family == AF_INET6) SetOption(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (listen(listener.number(), SOMAXCONN) == 0) return listener;
  }
  FailNetwork("listen for other machines");
}

int PortOf(const Descriptor& listener) { return std::stoi(OwnEnd(listener).second); }

Descriptor ConnectTo(const std::string& host, int port, const std::string& greeting) {
  const addrinfo wanted = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found)) {
    throw Unavailable(fmt::format("cannot find {}: {}", host, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    Descriptor connection(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    WatchConnection(connection);
    if (connect(connection.number(), address->ai_addr, address->ai_addrlen) == 0 &&
        send(connection.number(), greeting.data(), greeting.size(), MSG_NOSIGNAL) ==
            std::ssize(greeting)) {
      return connection;
    }
  }
  FailNetwork(fmt::format("reach port {} of {}", port, host));
}

std::optional<Caller> AcceptCaller(const Descriptor& listener, const std::string& token,
                                   size_t name_bytes, Seconds patience) {
  for (const Clock::time_point start = Clock::now(); Since(start) < patience;) {
    Await({{listener.number(), POLLIN, 0}}, Seconds(0.1));
    Descriptor connection(accept4(listener.number(), nullptr, nullptr, SOCK_CLOEXEC));
    if (connection.number() < 0) continue;
    WatchConnection(connection);
    SetOption(connection, SOL_SOCKET, SO_RCVTIMEO, timeval{.tv_sec = 2});
    std::string greeting(token.size() + name_bytes, '\0');
    if (recv(connection.number(), greeting.data(), greeting.size(), MSG_WAITALL) ==
            std::ssize(greeting) &&
        greeting.starts_with(token)) {
      return Caller{std::move(connection), greeting.substr(token.size())};
    }
  }
  return std::nullopt;
}

std::string InterfaceOf(const Descriptor& connection) {
  const std::string host = OwnEnd(connection).first;
  ifaddrs* found = nullptr;
  if (getifaddrs(&found) != 0) FailNetwork("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(found, freeifaddrs);
  for (const ifaddrs* entry = found; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && Spell(entry->ifa_addr).first == host) return entry->ifa_name;
  }
  // Loopback answers for all of 127.0.0.0/8, and lists one address.
  return "lo";
}

}  // namespace shardcheck
