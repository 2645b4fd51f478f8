#pragma once

#include <fmt/format.h>

#include <exception>
#include <stdexcept>

namespace shardcheck {

// The user gave something that cannot be used. The message names it and the cause.
class BadInput : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The interpreter or the subject's file does not start. A bisect steps round these.
class BadImport : public BadInput {
 public:
  using BadInput::BadInput;
};

// This machine cannot run what was asked for.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The user asked to stop. Whoever holds findings catches this and keeps them.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "the run was interrupted"; }
};

}  // namespace shardcheck

// An invariant, checked in every build. It throws, so that ranks are ended on the way out.
#define SHARDCHECK_ASSERT(condition)                                                             \
  do {                                                                                           \
    if (!(condition)) {                                                                          \
      throw std::logic_error(fmt::format("{}:{}: {} is false", __FILE__, __LINE__, #condition)); \
    }                                                                                            \
  } while (false)
