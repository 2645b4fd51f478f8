#include "harness/judge/verdict.h"

#include <fmt/format.h>

#include <array>

#include "harness/core/base/text.h"

namespace shardcheck {

const std::vector<std::string>& KindNames() {
  static const std::vector<std::string> names = {"keys",   "shape",  "dtype",    "tie",   "layout",
                                                 "values", "raised", "accepted", "crash", "hang",
                                                 "flaky",  "leak",   "memory"};
  return names;
}

std::string_view Name(Kind kind) { return KindNames().at(static_cast<size_t>(kind)); }

std::string_view Headline(Kind kind) {
  constexpr std::array kHeadlines = {"wrong keys",
                                     "wrong shape",
                                     "wrong dtype",
                                     "wrong ties",
                                     "wrong layout",
                                     "wrong values",
                                     "a rank raised",
                                     "accepted what one device refuses",
                                     "a rank crashed",
                                     "deadlock",
                                     "fails only sometimes",
                                     "a side effect",
                                     "over its memory budget"};
  return kHeadlines.at(static_cast<size_t>(kind));
}

std::string Who(const std::vector<int>& ranks) {
  if (ranks == std::vector{kInFiles}) return "the checkpoint";
  return ranks == std::vector{kOneDevice} ? "one device" : Numbered("rank", ranks);
}

std::string Finding::Signature() const {
  return fmt::format("{}|{}|{}|{}", Name(kind), step, error_type, site);
}

bool Finding::CutsCaseShort() const {
  return kind == Kind::kRaised || kind == Kind::kCrash || kind == Kind::kHang;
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
