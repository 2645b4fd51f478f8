#include "properties/property.h"

namespace shardcheck {

const std::vector<Property>& AllProperties() {
  static const std::vector<Property> properties = {LoadProperty(), ResizeProperty(),
                                                   NamesProperty(), SaveProperty()};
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

Steps BuildSteps(const Build& build, bool meta, bool control) {
  Steps steps = {{"build",
                  {{"params", build.params},
                   {"dtype", build.dtype.empty() ? Json() : Json(build.dtype)},
                   {"meta", meta}}}};
  if (control) steps.push_back({"simplify"});
  return steps;
}

Steps ShardSteps(const Setting& setting, bool materialize) {
  const Case& test_case = setting.test_case;
  // A subject's own function needs the subject's model, so its control is made while sharding.
  const bool own = test_case.shard == kOwn;
  Steps steps = BuildSteps(test_case.model, test_case.meta, setting.control && !own);
  Step shard = {"shard", {{"stacks", own ? Json() : EncodeStacks(test_case.stacks)}}};
  if (own && setting.control) shard.arguments["control"] = true;
  steps.push_back(shard);
  if (materialize && test_case.meta) steps.push_back({"materialize"});
  return steps;
}

bool SavesWhole(const std::string& route) { return route != "state_dict" && route != "sharded"; }

Step SaveStep(const Case& test_case, bool values) {
  const bool every_rank = test_case.route != kOwn && test_case.route != "rank0";
  return {"save", {{"route", test_case.route}, {"values", values}, {"every_rank", every_rank}}};
}

Step ObserveStep(const std::string& name, bool values) {
  return {"observe", {{"name", name}, {"values", values}}};
}

}  // namespace shardcheck
