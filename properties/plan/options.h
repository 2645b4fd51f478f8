#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/protocol/case.h"

namespace shardcheck {

// One of a property's own choices. Cases draw, shrink and vary every option alike.
struct Option {
  std::string name;
  // The default comes first.
  Names values;
  // Whether it means anything in a case.
  std::function<bool(const Case&)> applies;
  // Whether the default is drawn no more often than the others.
  bool even = false;
};

using PropertyOptions = std::vector<Option>;

// The option called `name`, with all of its values.
Option MakeOption(const std::string& name, std::function<bool(const Case&)> applies = nullptr);

// The case's value, or the default.
const std::string& Chosen(const Case& test_case, const std::string& name);
inline bool IsOn(const Case& test_case, const std::string& name) {
  return test_case.options.contains(name);
}
void Choose(Case& test_case, const std::string& name, const std::string& value);

Names OptionNames();
// Throws BadInput.
void RequireOption(const std::string& name, const std::string& value);

}  // namespace shardcheck
