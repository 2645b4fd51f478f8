#include "properties/property.h"

namespace shardcheck {

Names Property::Routes(const Subject& subject) const {
  if (routes != nullptr) return routes(subject);
  return loads ? subject.loads : subject.saves;
}

bool Property::AppliesTo(const Subject& subject) const {
  if (subject.properties && !Contains(*subject.properties, name)) return false;
  return (basic || !subject.compiled) && !Routes(subject).empty() &&
         (!resizes || subject.HasChangingSpace());
}

const std::vector<Property>& AllProperties() {
  static const std::vector<Property> properties = {
      LoadProperty(),      ResizeProperty(),    NamesProperty(),   SaveProperty(),
      ReshardProperty(),   OptimizerProperty(), RefusalProperty(), OutputProperty(),
      QuantizedProperty(), LeaksProperty()};
  return properties;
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

}  // namespace shardcheck
