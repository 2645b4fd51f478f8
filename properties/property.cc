#include "properties/property.h"

namespace shardcheck {
namespace {

// Each property's options by name, for their names and values alone.
const std::map<std::string, PropertyOptions>& DeclaredOptions() {
  static const Subject subject;
  static const auto declared = [] {
    std::map<std::string, PropertyOptions> all;
    for (const Property& property : AllProperties())
      all[property.name] = property.options(subject, {});
    return all;
  }();
  return declared;
}

}  // namespace

Names Property::Routes(const Subject& subject) const {
  if (routes != nullptr) return routes(subject);
  return loads ? subject.loads : subject.saves;
}

bool Property::AppliesTo(const Subject& subject) const {
  // A subject that lists its properties outranks its stack.
  const std::optional<Names>& listed = subject.properties ? subject.properties : subject.supports;
  if (listed && !Contains(*listed, name)) return false;
  const bool has_check = subject.is_trainer() ? check_trainer != nullptr
                         : subject.is_mapping ? check_mapping != nullptr
                                              : plan != nullptr;
  if (!has_check) return false;
  return (basic || !subject.compiled) && !Routes(subject).empty() &&
         (!resizes || subject.HasChangingSpace());
}

const Property& FindProperty(std::string_view name) {
  Names names;
  for (const Property& property : AllProperties()) {
    if (property.name == name) return property;
    names.push_back(property.name);
  }
  throw BadInput(
      fmt::format("unknown property '{}'; choose from {}", name, fmt::join(names, ", ")));
}

const Property& MapProperty() { return FindProperty("mapping"); }

Names OptionNames() {
  std::set<std::string> names;
  for (const auto& [property, options] : DeclaredOptions()) {
    for (const Option& option : options) names.insert(option.name);
  }
  return {names.begin(), names.end()};
}

const Option& FindOption(const std::string& name) {
  for (const auto& [property, options] : DeclaredOptions()) {
    for (const Option& option : options) {
      if (option.name == name) return option;
    }
  }
  throw BadInput(
      fmt::format("unknown option '{}'; choose from {}", name, fmt::join(OptionNames(), ", ")));
}

void RequireOption(const std::string& name, const std::string& value) {
  const Option& option = FindOption(name);
  if (Contains(option.values, value)) return;
  // Every world size would make a long list.
  constexpr size_t kValuesShownMax = 16;
  const auto shown = option.values.begin() + std::min(option.values.size(), kValuesShownMax);
  RequireKnown(name, value, {option.values.begin(), shown});
}

std::vector<std::pair<std::string, std::string>> NamedOptions(const Case& test_case) {
  std::vector<std::pair<std::string, std::string>> named;
  if (const auto found = DeclaredOptions().find(test_case.property);
      found != DeclaredOptions().end()) {
    for (const Option& option : found->second) {
      if (option.always_named && !option.IsOn(test_case))
        named.emplace_back(option.name, option.In(test_case));
    }
  }
  named.insert(named.end(), test_case.options.begin(), test_case.options.end());
  return named;
}

Case SavingCase(const Case& test_case) {
  const auto saving = FindProperty(test_case.property).saving;
  return saving != nullptr ? saving(test_case) : test_case;
}

}  // namespace shardcheck
