#include "harness/judge/verdict.h"

#include <fmt/format.h>

#include "harness/core/base/text.h"

namespace shardcheck {

std::string Finding::Signature() const {
  return fmt::format("{}|{}|{}|{}", Name(kind()), step, error_type, site);
}

bool Finding::CutsCaseShort() const {
  return kind() == Kind::kRaised || kind() == Kind::kCrash || kind() == Kind::kHang;
}

Holding WithoutValues(const Holding& holding) {
  Holding bare = holding;
  bare.local.reset();
  return bare;
}

bool AreOfOneForm(const Holding& a, const Holding& b) {
  if (a.role == Role::kObject || b.role == Role::kObject)
    return a.role == b.role && a.text == b.text;
  return a.dtype == b.dtype && a.shape == b.shape && a.layout == b.layout;
}

Verdict Verdict::Of(Finding finding) {
  Verdict verdict;
  verdict.outcome = Outcome::kFinding;
  verdict.finding = std::move(finding);
  return verdict;
}

Verdict Verdict::Of(Outcome outcome, std::string reason) {
  Verdict verdict;
  verdict.outcome = outcome;
  verdict.reason = std::move(reason);
  return verdict;
}

}  // namespace shardcheck
