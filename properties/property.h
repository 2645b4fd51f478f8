#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/judge/tensors.h"
#include "harness/protocol/case.h"
#include "harness/protocol/executor.h"
#include "harness/protocol/subject.h"
#include "properties/inventory.h"

namespace shardcheck {

// A case, with what is known of its models before it runs.
struct Setting {
  const Subject& subject;
  const Case& test_case;
  const Inventory& model;
  const Inventory& saved;
  // Whether a plain model of the same tree stands in for the subject's.
  bool control = false;
};

struct Plan {
  Steps reference;
  Steps sharded;
  // What both sides are given.
  State source;
};

// What both sides did. Every process finished.
struct Observed {
  const RankRecord& reference;
  const Evidence& sharded;
  const State& source;
  // For the report that the property names as its result.
  const Tolerances& tolerances;
};

// The report that every plan makes of the ranks' model once it is sharded.
inline constexpr const char* kShardedReport = "sharded";

struct Property {
  std::string name;
  // Whether a case's route is a load route or a save route.
  bool loads;
  // Whether the checkpoint comes from another build than the model.
  bool resizes;
  // Whether wrappers are drawn into stacks for a subject that does not say.
  bool wraps_by_default;
  // The single device's report that goldens record. Empty if the property compares no values.
  std::string result;
  Plan (*plan)(const Setting&);
  Verdict (*judge)(const Setting&, const Observed&);

  bool AppliesTo(const Subject& subject) const {
    return !Routes(subject).empty() && (!resizes || subject.HasChangingSpace());
  }
  const Names& Routes(const Subject& subject) const {
    return loads ? subject.loads : subject.saves;
  }
};

Property LoadProperty();
Property ResizeProperty();
Property NamesProperty();
Property SaveProperty();

const std::vector<Property>& AllProperties();
// Throws BadInput.
const Property& FindProperty(std::string_view name);

// Steps that plans share.

// Builds the plain model, or the control in its place.
Steps BuildSteps(const Build& build, bool meta, bool control);
// Builds and shards the ranks' model. With `materialize`, a model built on meta gets storage.
Steps ShardSteps(const Setting& setting, bool materialize);
// Whether a save route must give whole, plain tensors.
bool SavesWhole(const std::string& route);
// Saves by the case's route, on the ranks that the route gives a result to.
Step SaveStep(const Case& test_case, bool values);
Step ObserveStep(const std::string& name, bool values);

}  // namespace shardcheck
