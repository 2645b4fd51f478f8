#include "properties/traced/destination.h"

#include "properties/plan/steps.h"

namespace shardcheck {

Steps KeepSourceSteps(const Build& build, const Names& keys, const Names& replaceable) {
  if (keys.empty()) return {};
  Steps steps = BuildSteps(build, false, false);
  steps.push_back({Op::kKeepObjects, {{"keys", keys}, {"replaceable", replaceable}}});
  return steps;
}

Step IntoStep(const Build& build) {
  return {Op::kInto,
          {{"params", build.params}, {"dtype", build.dtype.empty() ? "float32" : build.dtype}}};
}

Step LoadDestinationStep(int seed, bool again) {
  return {Op::kLoadDestination, {{"seed", seed}, {"again", again}}};
}

Step ObserveDestinationStep(const std::string& name, bool values) {
  return {Op::kObserveDestination, {{"name", name}, {"values", values}}};
}

Probing ProbingOfMapping(const Subject& subject, const Case& test_case, const Inventory& source) {
  Step poison = PoisonStep(true);
  poison.arguments["spared"] = subject.keeps;
  return {.world = test_case.world,
          .prelude = KeepSourceSteps(test_case.model, source.ObjectKeys()),
          .each = {IntoStep(test_case.model), poison, LoadDestinationStep(),
                   ObserveDestinationStep("")}};
}

}  // namespace shardcheck
