// mapping: a load into another model loses nothing, leaves nothing unwritten and follows one rule.
// A second load equals a first, and a save undoes it.

#include "properties/property.h"
#include "properties/traced/conserve.h"

namespace shardcheck {

Property MappingProperty() {
  return {.name = "mapping",
          .needs = "a subject made with sc.mapping",
          .result = "map",
          .options = [](const Subject&, const std::vector<int>&) { return PropertyOptions(); },
          .check_mapping = CheckConservation};
}

}  // namespace shardcheck
