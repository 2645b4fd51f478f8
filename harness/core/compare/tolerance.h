#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/core/tensor/dtype.h"

namespace shardcheck {

// Allows |actual - expected| <= atol + rtol * |expected|. With both zero, bits must be equal.
struct Tolerance {
  double rtol = 0;
  double atol = 0;

  bool exact() const { return rtol == 0 && atol == 0; }
  bool operator==(const Tolerance&) const = default;
};

// "none", or "rtol=0.016 atol=1e-05".
std::string Describe(const Tolerance& tolerance);

// torch.testing.assert_close's default, for values that were computed and not just moved.
Tolerance ComputedTolerance(DType dtype);

struct ToleranceRule {
  std::string keys = "*";  // A glob.
  std::optional<DType> dtype;
  Tolerance tolerance;

  bool operator==(const ToleranceRule&) const = default;
};

// Throws BadInput for an unknown dtype, or a bound that is negative or not finite.
ToleranceRule MakeToleranceRule(std::string keys, std::string_view dtype, Tolerance tolerance);

// Parses "GLOB[:DTYPE]=RTOL,ATOL". Throws BadInput.
ToleranceRule ParseToleranceRule(std::string_view text);

// The tolerance of the first rule that matches.
std::optional<Tolerance> MatchTolerance(const std::vector<ToleranceRule>& rules,
                                        const std::string& key, DType dtype);

}  // namespace shardcheck
