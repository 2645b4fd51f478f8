#pragma once

#include <optional>
#include <string>

#include "harness/ranks/local/channel.h"

namespace shardcheck {

// A connection made here closes by itself within seconds of its peer's falling silent. Each
// function throws Unavailable.

// Listens on every interface, on a port that the kernel picks.
Descriptor ListenAnywhere();
int PortOf(const Descriptor& listener);

// Sends `greeting` first.
Descriptor ConnectTo(const std::string& host, int port, const std::string& greeting);

struct Caller {
  Descriptor socket;
  // What followed the token in its greeting.
  std::string name;
};

// The next caller whose greeting is `token` and `name_bytes` more. Others are dropped unread.
std::optional<Caller> AcceptCaller(const Descriptor& listener, const std::string& token,
                                   size_t name_bytes, Seconds patience);

// The name of the interface that this end of a connection uses.
std::string InterfaceOf(const Descriptor& connection);

}  // namespace shardcheck
