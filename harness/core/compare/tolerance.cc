#include "harness/core/compare/tolerance.h"

#include <fnmatch.h>

#include <charconv>
#include <cmath>

#include "harness/core/base/errors.h"
#include "harness/core/base/text.h"

namespace shardcheck {

std::string Describe(const Tolerance& tolerance) {
  if (tolerance.exact()) return "none";
  return fmt::format("rtol={} atol={:.3g}", tolerance.rtol, tolerance.atol);
}

Tolerance ComputedTolerance(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return {1e-3, 1e-5};
    case DType::kBFloat16:
      return {1.6e-2, 1e-5};
    case DType::kFloat32:
    case DType::kComplex64:
      return {1.3e-6, 1e-5};
    case DType::kFloat64:
    case DType::kComplex128:
      return {1e-7, 1e-7};
    default:
      return {};
  }
}

ToleranceRule MakeToleranceRule(std::string keys, std::string_view dtype, Tolerance tolerance) {
  for (const double bound : {tolerance.rtol, tolerance.atol}) {
    if (!std::isfinite(bound) || bound < 0) {
      throw BadInput(fmt::format("a tolerance must be finite and not negative, but is {}", bound));
    }
  }
  if (!dtype.empty() && !ParseDType(dtype)) {
    throw BadInput(fmt::format("a tolerance names the unknown dtype '{}'", dtype));
  }
  return {std::move(keys), ParseDType(dtype), tolerance};
}

ToleranceRule ParseToleranceRule(std::string_view text) {
  const auto refuse = [&] {
    return BadInput(fmt::format("the tolerance '{}' is not GLOB[:DTYPE]=RTOL,ATOL", text));
  };
  const auto number = [&](const std::string& digits) {
    double value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size()) throw refuse();
    return value;
  };
  const std::vector<std::string> sides = Split(text, '=');
  if (sides.size() != 2) throw refuse();
  const std::vector<std::string> selector = Split(sides[0], ':');
  const std::vector<std::string> bounds = Split(sides[1], ',');
  if (selector.size() > 2 || selector[0].empty() || bounds.size() != 2) throw refuse();
  return MakeToleranceRule(selector[0], selector.size() == 2 ? selector[1] : "",
                           {number(bounds[0]), number(bounds[1])});
}

std::optional<Tolerance> MatchTolerance(const std::vector<ToleranceRule>& rules,
                                        const std::string& key, DType dtype) {
  for (const ToleranceRule& rule : rules) {
    if (rule.dtype.value_or(dtype) == dtype && fnmatch(rule.keys.c_str(), key.c_str(), 0) == 0) {
      return rule.tolerance;
    }
  }
  return std::nullopt;
}

}  // namespace shardcheck
