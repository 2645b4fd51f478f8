#pragma once

#include <gmock/gmock.h>

#include <concepts>
#include <ostream>
#include <string>
#include <utility>

#include "shardcheck/mismatch.h"
#include "shardcheck/state.h"

namespace at {

// Keeps a failure from printing every value. Being a template, it gives way to your own PrintTo.
template <std::same_as<Tensor> T>
void PrintTo(const T& tensor, std::ostream* stream) {
  *stream << shardcheck::DescribeTensor(tensor);
}

}  // namespace at

namespace shardcheck {

inline void PrintTo(const LocalTensor& part, std::ostream* stream) {
  *stream << "a part held as " << DescribeTensor(part.local);
}

// Shares the expected tensors' memory; it does not copy them.
template <typename Expected>
class ValuesMatcher {
 public:
  using is_gtest_matcher = void;

  ValuesMatcher(Expected expected, Closeness closeness)
      : expected_(std::move(expected)), closeness_(closeness) {}

  template <typename Actual>
  bool MatchAndExplain(const Actual& actual, std::ostream* stream) const {
    const auto mismatch = FindMismatch(expected_, actual, closeness_);
    if (mismatch && stream != nullptr) *stream << "which " << *mismatch;
    return !mismatch;
  }

  void DescribeTo(std::ostream* stream) const { *stream << "matches " << Wanted(); }
  void DescribeNegationTo(std::ostream* stream) const { *stream << "does not match " << Wanted(); }

 private:
  std::string Wanted() const {
    return testing::PrintToString(expected_) + ", " + Describe(closeness_);
  }

  Expected expected_;
  Closeness closeness_;
};

// These match an at::Tensor, or a LocalTensor that holds its part of `expected`. Without bounds,
// TensorNear and StateNear use those of torch.testing.assert_close.
inline ValuesMatcher<at::Tensor> TensorEq(at::Tensor expected) { return {std::move(expected), {}}; }

inline ValuesMatcher<at::Tensor> TensorNear(at::Tensor expected,
                                            Closeness closeness = {.by_dtype = true}) {
  return {std::move(expected), closeness};
}

// These match a StateDict with the same keys.
inline ValuesMatcher<StateDict> StateEq(StateDict expected) { return {std::move(expected), {}}; }

inline ValuesMatcher<StateDict> StateNear(StateDict expected,
                                          Closeness closeness = {.by_dtype = true}) {
  return {std::move(expected), closeness};
}

}  // namespace shardcheck
