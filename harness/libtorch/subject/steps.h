#pragma once

#include <cstdint>
#include <stdexcept>

#include "harness/libtorch/subject/reporter.h"
#include "shardcheck/subject.h"

namespace shardcheck::internal {

enum class RankKind : uint8_t { kSingleDevice, kSimulated, kReal };

// Performs the steps of `request` as one rank. They act and report; none compares or decides.
//
// The single device is the oracle, so it runs neither the subject's load nor its save. It is a
// dict of whole tensors, with the keys, shapes, dtypes and ties that the subject has on one rank.
//
// Throws what the subject throws, and FailedAssertion.
void PerformSteps(const AnySubject& subject, const Message& request, RankKind kind,
                  const Context& context, Reporter& reporter);

}  // namespace shardcheck::internal

namespace shardcheck {

// A GoogleTest assertion failed in one of a subject's functions.
class FailedAssertion : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace shardcheck
