#include "properties/plan/options.h"

#include <algorithm>

namespace shardcheck {

const std::string& Option::In(const Case& test_case) const {
  const auto found = test_case.options.find(name);
  return found != test_case.options.end() ? found->second : values.front();
}

void Option::Choose(Case& test_case, const std::string& value) const {
  test_case.options.erase(name);
  if (value != values.front()) test_case.options[name] = value;
}

Option Option::When(Predicate predicate) const {
  Option copy = *this;
  copy.applies = std::move(predicate);
  return copy;
}

Option Option::OnRoutes(const Names& routes) const {
  return When([routes](const Case& test_case) { return Contains(routes, test_case.route); });
}

Option Option::Evenly() const {
  Option copy = *this;
  copy.even = true;
  return copy;
}

Option Option::Without(const Names& some) const {
  Option copy = *this;
  copy.excluded = some;
  return copy;
}

Option Option::Rarely(const Names& some) const {
  Option copy = *this;
  copy.rare = some;
  return copy;
}

PropertyOptions RareOptions(PropertyOptions options) {
  options.push_back(kCheckpointing.When([](const Case& test_case) {
    return std::any_of(test_case.stacks.begin(), test_case.stacks.end(), [](const Stack& stack) {
      return !stack.path.empty() && stack.recipes.front() == "checkpoint";
    });
  }));
  for (Option& option : options) option.rare = option.values;
  return options;
}

Option MagnitudesFor(const Subject& subject) {
  return subject.has_weights || subject.generated ? kMagnitudes.Without(kMagnitudes.values)
                                                  : kMagnitudes;
}

PropertyOptions operator+(PropertyOptions first, const PropertyOptions& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace shardcheck
