#include "properties/property.h"

namespace shardcheck {

Property LoadProperty();
Property ResizeProperty();
Property NamesProperty();
Property SaveProperty();
Property ReshardProperty();
Property OptimizerProperty();
Property RefusalProperty();
Property MappingProperty();
Property SyncProperty();
Property OutputProperty();
Property QuantizedProperty();
Property LeaksProperty();
Property ResumeProperty();
Property PreemptionProperty();

const std::vector<Property>& AllProperties() {
  static const std::vector<Property> properties = {
      LoadProperty(),    ResizeProperty(),    NamesProperty(),     SaveProperty(),
      ReshardProperty(), OptimizerProperty(), RefusalProperty(),   MappingProperty(),
      SyncProperty(),    OutputProperty(),    QuantizedProperty(), LeaksProperty(),
      ResumeProperty(),  PreemptionProperty()};
  return properties;
}

}  // namespace shardcheck
