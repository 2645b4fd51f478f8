// resize: a checkpoint of another size or dtype is adapted, or refused, as on one device.

#include "properties/property.h"

namespace shardcheck {

Property LoadProperty();

namespace {

Plan PlanResize(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Plan plan = FindProperty("load").plan(setting);
  if (!setting.control) {
    plan.reference().insert(plan.reference().begin(), {Op::kDeclare,
                                                       {{"params", test_case.model.params},
                                                        {"saved_params", test_case.saved.params}}});
  }
  return plan;
}

}  // namespace

Property ResizeProperty() {
  Property property = LoadProperty();
  property.name = "resize";
  property.resizes = true;
  // A lenient load of a checkpoint with other keys is not what the single device is asked to do.
  property.draws_lenient = false;
  property.needs = "a changing(...) parameter or dtype";
  property.moves_model = false;
  property.adopt = nullptr;
  property.plan = PlanResize;
  return property;
}

}  // namespace shardcheck
