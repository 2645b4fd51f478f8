#include "harness/run/condition.h"

#include "harness/core/base/version.h"
#include "harness/protocol/names.h"

namespace shardcheck {
namespace {

bool Satisfies(std::partial_ordering order, const std::string& comparison) {
  if (comparison == "!=") return order != 0;
  return (order == 0 && comparison.ends_with('=')) || (order < 0 && comparison.starts_with('<')) ||
         (order > 0 && comparison.starts_with('>'));
}

// The reason is what was seen, whether or not the condition holds.
Answer AskVersion(const Condition& condition, Interpreter& interpreter) {
  const std::optional<std::string> text = condition.name == "gpus"
                                              ? std::to_string(interpreter.Gpus())
                                              : interpreter.VersionOf(condition.name);
  if (!text) return {false, condition.name + " is not installed"};
  if (text->empty()) return {std::nullopt, condition.name + " gives no version"};
  const std::optional<PackageVersion> version = ParseVersion(*text);
  const std::partial_ordering order = version ? CompareAge(*version, *ParseVersion(condition.bound))
                                              : std::partial_ordering::unordered;
  const std::string seen = fmt::format("{} is {}", condition.name, *text);
  if (order == std::partial_ordering::unordered) return {std::nullopt, seen};
  return {Satisfies(order, condition.comparison), seen};
}

Answer Ask(const Condition& condition, Interpreter& interpreter) {
  if (condition.form == Condition::Form::kHas) return {interpreter.Has(condition.name), ""};
  if (condition.form == Condition::Form::kWorks) return {interpreter.Works(condition.name), ""};
  return AskVersion(condition, interpreter);
}

}  // namespace

Condition ParseCondition(const std::string& text) {
  Condition condition{text};
  std::string rest = text;
  const auto take = [&](std::string_view word) {
    const bool found = rest.starts_with(word);
    if (found) rest.erase(0, word.size());
    return found;
  };
  condition.negated = take("not ");
  if (take("has ")) condition.form = Condition::Form::kHas;
  if (take("works ")) condition.form = Condition::Form::kWorks;
  std::erase(rest, ' ');
  const size_t sign = rest.find_first_of("<>=!");
  condition.name = rest.substr(0, sign);
  if (sign != std::string::npos) {
    const size_t bound = std::min(rest.find_first_not_of("<>=!", sign), rest.size());
    condition.comparison = rest.substr(sign, bound - sign);
    condition.bound = rest.substr(bound);
  }
  const bool compares = Contains({"<", "<=", "==", "!=", ">=", ">"}, condition.comparison) &&
                        ParseVersion(condition.bound).has_value();
  const bool well_formed =
      condition.form == Condition::Form::kVersion ? compares : sign == std::string::npos;
  if (condition.name.empty() || !well_formed) {
    throw BadInput(fmt::format(
        "'{}' is not a condition; write 'has MODULE.NAME', 'works RECIPE', 'gpus>=N' or "
        "'PACKAGE>=VERSION'",
        text));
  }
  // As packages these would only be absent, and the check left out.
  if (condition.form == Condition::Form::kVersion &&
      Contains({"gpu", "cuda", "world"}, condition.name)) {
    throw BadInput(fmt::format("'{}' is not a package; did you mean 'gpus'?", condition.name));
  }
  if (condition.form == Condition::Form::kWorks) {
    RequireKnown("capability", condition.name, Capabilities());
  }
  return condition;
}

Answer Evaluate(const std::vector<Condition>& conditions, Interpreter& interpreter) {
  Answer all;
  for (const Condition& condition : conditions) {
    const Answer answer = Ask(condition, interpreter);
    const std::string seen = answer.reason.empty() ? "" : ": " + answer.reason;
    if (!answer.holds) {
      all = {std::nullopt, fmt::format("whether '{}' holds is unknown{}; gate on what the package "
                                       "has instead, with 'has MODULE.NAME'",
                                       condition.text, seen)};
    } else if (*answer.holds == condition.negated) {
      return {false, fmt::format("'{}' does not hold{}", condition.text, seen)};
    }
  }
  return all;
}

}  // namespace shardcheck
