#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/judge/tensors.h"
#include "properties/plan/plan.h"

namespace shardcheck {

// What both sides did. Every process finished.
struct Observed {
  const RankRecord& reference;
  const Evidence& sharded;
  const State& source;
  // For the report that the property names as its result.
  const Tolerances& tolerances;
};

struct Property {
  std::string name;
  // Whether a case's route is a load route or a save route.
  bool loads = true;
  // Whether the checkpoint comes from another build than the model.
  bool resizes = false;
  // Whether PyTorch's loads are drawn lenient too.
  bool draws_lenient = false;
  // Whether wrappers are drawn into stacks for a subject that does not say.
  bool wraps_by_default = false;
  // Whether it also runs on fake ranks and on C++ subjects.
  bool basic = false;
  // Whether its loads and saves are plain ones, whose memory is worth counting.
  bool counts_memory = false;
  // Properties whose findings it would only repeat.
  Names builds_on;
  // The single device's report that goldens record. Empty if the property has no goldens.
  std::string result;
  // What a subject must have, for those who ask for the property in vain.
  std::string needs;
  Plan (*plan)(const Setting&) = nullptr;

  // The rest may be null.

  // In place of the plan's checks.
  Verdict (*judge)(const Setting&, const Observed&) = nullptr;
  // In place of the subject's loads or saves. None if the property does not apply.
  Names (*routes)(const Subject&) = nullptr;
  PropertyOptions (*options)(const Subject&, const std::vector<int>& worlds) = nullptr;
  // Whether a model has anything for it to check.
  bool (*suits)(const Inventory&) = nullptr;
  // As ExcludingRule and NeededCapabilities, for what only this property does.
  std::optional<std::string> (*rule)(const Setting&) = nullptr;
  Names (*capabilities)(const Setting&) = nullptr;

  Names Routes(const Subject& subject) const;
  bool AppliesTo(const Subject& subject) const;
};

Property LoadProperty();
Property ResizeProperty();
Property NamesProperty();
Property SaveProperty();
Property ReshardProperty();
Property OptimizerProperty();
Property RefusalProperty();
Property OutputProperty();
Property QuantizedProperty();
Property LeaksProperty();

const std::vector<Property>& AllProperties();
// Throws BadInput.
const Property& FindProperty(std::string_view name);

}  // namespace shardcheck
