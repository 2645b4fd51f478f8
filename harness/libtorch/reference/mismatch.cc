#include "shardcheck/mismatch.h"

#include <cmath>

#include "harness/core/base/text.h"
#include "harness/core/compare/compare.h"
#include "harness/core/compare/explain.h"
#include "harness/libtorch/reference/check_layout.h"
#include "harness/libtorch/reference/convert.h"
#include "harness/libtorch/reference/require.h"

namespace shardcheck {
namespace {

constexpr int64_t kKeysExplainedMax = 5;

Tolerance ToleranceFor(const Closeness& closeness, DType dtype) {
  const auto is_bound = [](double bound) { return std::isfinite(bound) && bound >= 0; };
  Require(is_bound(closeness.rtol) && is_bound(closeness.atol),
          "bounds must be finite and not negative, but rtol is ", closeness.rtol, " and atol is ",
          closeness.atol);
  return closeness.by_dtype ? ComputedTolerance(dtype) : Tolerance{closeness.rtol, closeness.atol};
}

std::optional<std::string> FindPartMismatch(const Tensor& whole, const Layout& layout,
                                            const at::Tensor& actual, const Closeness& closeness,
                                            const Suspects& suspects) {
  const Tolerance tolerance = ToleranceFor(closeness, whole.dtype());
  if (!actual.defined()) return "is undefined";
  if (actual.is_meta()) return "is on the meta device";
  const Tensor values = FromTorch(actual);
  if (values.dtype() != whole.dtype()) {
    return c10::str("is ", Info(values.dtype()).name, ", not ", Info(whole.dtype()).name);
  }
  const Region region = OwnedRegion(layout, whole.shape(), values.shape()).value();
  const Tensor owed = Extract(whole, region);
  // torch gives empty shards various shapes.
  if (!std::holds_alternative<Whole>(layout) && owed.size() == 0 && values.size() == 0) return {};
  if (values.shape() != owed.shape()) {
    return c10::str("has shape ", Describe(values.shape()), ", not ", Describe(owed.shape()));
  }
  const Difference difference = Compare(owed, values, tolerance);
  if (difference.count == 0) return std::nullopt;
  return c10::str("differs in ", difference.count, " of ", Counted(owed.size(), "element"),
                  ", most at ",
                  Describe(Unravel(region.Position(difference.worst_index), whole.shape())), " by ",
                  difference.worst_error, ": it ",
                  ExplainDifference(whole, {{}, region, values}, tolerance, suspects));
}

std::vector<std::string> KeysOnlyIn(const StateDict& state, const StateDict& other) {
  std::vector<std::string> keys;
  for (const auto& [key, tensor] : state) {
    if (!other.contains(key)) keys.push_back(key);
  }
  return keys;
}

}  // namespace

std::string Describe(const Closeness& closeness) {
  if (closeness.by_dtype) return "within the default tolerance of its dtype";
  const Tolerance tolerance = {closeness.rtol, closeness.atol};
  return tolerance.exact() ? "bit for bit" : "within " + Describe(tolerance);
}

std::string DescribeTensor(const at::Tensor& tensor) {
  if (!tensor.defined()) return "an undefined tensor";
  return c10::str("a tensor of ", c10::getDtypeNames(tensor.scalar_type()).first, " and shape ",
                  Describe(tensor.sizes().vec()));
}

std::optional<std::string> FindMismatch(const at::Tensor& expected, const at::Tensor& actual,
                                        const Closeness& closeness) {
  RequireValues(expected, "the expected tensor");
  return FindPartMismatch(FromTorch(expected), Whole{}, actual, closeness, {});
}

std::optional<std::string> FindMismatch(const at::Tensor& expected, const LocalTensor& actual,
                                        const Closeness& closeness) {
  RequireValues(expected, "the expected tensor");
  const Tensor whole = FromTorch(expected);
  if (actual.shape != whole.shape()) {
    return c10::str("is part of shape ", Describe(actual.shape), ", not ", Describe(whole.shape()));
  }
  if (const auto* cut = std::get_if<Segments>(&actual.layout)) CheckLayout(*cut, actual.shape);
  if (const auto* layout = std::get_if<OnMesh>(&actual.layout)) {
    CheckLayout(*layout, actual.shape);
    for (const Placement& placement : layout->placements) {
      Require(!std::holds_alternative<Partial>(placement),
              "one Partial term cannot be compared with the whole; gather it first");
    }
  }
  return FindPartMismatch(whole, LayoutOf(actual), actual.local, closeness, {});
}

std::optional<std::string> FindMismatch(const StateDict& expected, const StateDict& actual,
                                        const Closeness& closeness) {
  std::map<std::string, Tensor> wholes;
  Suspects suspects;
  for (const auto& [key, tensor] : expected) {
    RequireValues(tensor, ("the expected '" + key + "'").c_str());
    suspects.emplace_back(key, &wholes.emplace(key, FromTorch(tensor)).first->second);
  }
  std::vector<std::string> problems;
  if (const auto keys = KeysOnlyIn(expected, actual); !keys.empty()) {
    problems.push_back("lacks " + QuotedFew(keys));
  }
  if (const auto keys = KeysOnlyIn(actual, expected); !keys.empty()) {
    problems.push_back("has the unexpected " + QuotedFew(keys));
  }
  int64_t wrong = 0;
  for (const auto& [key, whole] : wholes) {
    if (!actual.contains(key)) continue;
    const auto mismatch = FindPartMismatch(whole, Whole{}, actual.at(key), closeness, suspects);
    if (mismatch && ++wrong <= kKeysExplainedMax) {
      problems.push_back(c10::str("has a '", key, "' that ", *mismatch));
    }
  }
  if (wrong > kKeysExplainedMax) {
    problems.push_back("has " + Counted(wrong - kKeysExplainedMax, "more wrong tensor"));
  }
  if (problems.empty()) return std::nullopt;
  return Join(problems, ";\n  and ");
}

}  // namespace shardcheck
