#include "harness/report/run_result.h"

#include <algorithm>

#include "harness/core/base/text.h"

namespace shardcheck {
namespace {

template <typename Predicate>
bool AnyOfSubject(const RunResult& run, const PropertyResult& of, Predicate predicate) {
  return std::any_of(
      run.properties.begin(), run.properties.end(), [&](const PropertyResult& other) {
        return other.subject == of.subject && other.file == of.file && predicate(other);
      });
}

}  // namespace

Tally RunResult::Total() const {
  Tally total;
  for (const PropertyResult& result : properties) total.Add(result.tally);
  return total;
}

int RunResult::FindingCount() const {
  size_t count = 0;
  for (const PropertyResult& result : properties) count += result.failures.size();
  return static_cast<int>(count);
}

std::vector<const PropertyResult*> RunResult::BrokenSubjects() const {
  std::vector<const PropertyResult*> broken;
  for (const PropertyResult& result : properties) {
    if (!result.broken.empty() &&
        !AnyOfSubject(*this, result, [](const PropertyResult& r) { return !r.failures.empty(); })) {
      broken.push_back(&result);
    }
  }
  return broken;
}

std::vector<std::string> RunResult::Gaps() const {
  std::vector<std::string> gaps = obstacles;
  const auto add = [&](const std::string& gap) {
    if (!Contains(gaps, gap)) gaps.push_back(gap);
  };
  for (const PropertyResult& result : properties) {
    if (!result.inconclusive.empty()) {
      add(fmt::format("{} of {} is inconclusive", result.property, result.subject));
    } else if (obstacles.empty() && !AnyOfSubject(*this, result, [](const PropertyResult& r) {
                 return r.tally.compared > 0 || !r.inconclusive.empty() || !r.broken.empty();
               })) {
      add(fmt::format("no case of {} could be run", result.subject));
    }
  }
  if (compares && gaps.empty() && error.empty() && Total().compared == 0)
    add("nothing was compared");
  return gaps;
}

ExitCode RunResult::Exit() const {
  if (!error.empty() || !BrokenSubjects().empty()) return kExitBadInput;
  if (FindingCount() > 0) return kExitFinding;
  return Gaps().empty() ? kExitAgree : kExitUnchecked;
}

std::string RunResult::VerdictName() const {
  if (FindingCount() > 0) return "disagree";
  return compares && Exit() == kExitAgree ? "agree" : "unchecked";
}

std::string DescribeCase(const Case& test_case) {
  Names words = {fmt::format("world={}", test_case.world), DescribeBuilds(test_case)};
  if (test_case.meta) words.emplace_back("init=meta");
  if (!test_case.stacks.empty()) words.push_back(DescribeStacks(test_case.stacks));
  if (test_case.route != kOwn) {
    words.push_back((FindProperty(test_case.property).loads ? "load=" : "save=") + test_case.route);
  }
  if (!test_case.strict && test_case.route != kOwn) words.emplace_back("strict=False");
  if (test_case.property == "refusal" && !IsOn(test_case, "damage"))
    words.push_back("damage=" + Chosen(test_case, "damage"));
  for (const auto& [name, value] : test_case.options) words.push_back(name + "=" + value);
  return Join(words, " ");
}

std::string MessageOf(const Failure& failure) {
  const std::string& message = failure.finding().message;
  if (failure.flaky) return "the same case passes in some fresh worlds, and in others: " + message;
  return failure.cause.empty() ? message : message + "\ncause: " + failure.cause;
}

}  // namespace shardcheck
