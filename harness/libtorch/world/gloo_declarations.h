#pragma once

// Stands in for Gloo's headers, which LibTorch's ProcessGroupGloo.hpp includes but torch does not
// ship. That class holds Gloo's objects only through pointers, so names are enough for its layout,
// and all code that touches them is LibTorch's own.

#include <chrono>
#include <string>
#include <vector>

namespace gloo {

// Named by an inline function that is compiled into LibTorch, and never into this library.
class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};

namespace transport {
class Device;
class UnboundBuffer;
}  // namespace transport

namespace rendezvous {

// The base of a nested class that must compile, but that nothing here makes or calls.
class Store {
 public:
  virtual ~Store();
  virtual void set(const std::string&, const std::vector<char>&) = 0;
  virtual std::vector<char> get(const std::string&) = 0;
  virtual void wait(const std::vector<std::string>&) = 0;
  virtual void wait(const std::vector<std::string>&, const std::chrono::milliseconds&) = 0;
};

}  // namespace rendezvous
}  // namespace gloo
