#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "properties/plan/attempt.h"

namespace shardcheck {

// A failed case for which a control is being made.
struct Accusation {
  const Subject& subject;
  const Case& test_case;
  const Finding& finding;
  // The route that the subject's own function was seen to take.
  std::optional<SeenRoute> seen;
};

// All that the rest of the program knows of a property.
struct Property {
  std::string name;
  // What a subject must have, for those who ask for the property in vain.
  std::string needs;
  // Properties whose findings it would only repeat.
  Names builds_on;
  // Another property, whose models and world sizes a seed draws for this one too. Ranks that have
  // updated a parameter of some shape do so again in a fraction of the time.
  std::string draws_like;
  // The single device's report that goldens record. Empty if the property has no goldens.
  std::string result;

  // Whether a case's route is a load route or a save route.
  bool loads = true;
  // Whether that route is an optimizer's, and not the model's.
  bool routes_optimizer = false;
  // Whether it takes an optimizer's state dict, and moves none of the model's values.
  bool of_keys_or_optimizer = false;
  // Whether the checkpoint comes from another build than the model.
  bool resizes = false;
  bool runs_forward = false;
  // Whether PyTorch's loads are drawn lenient too.
  bool draws_lenient = false;
  // Whether a subject's own load that does not say how strict it is counts as lenient, unless the
  // user names the property. Many loaders are lenient on purpose.
  bool strict_on_request = false;
  // Whether wrappers are drawn into stacks for a subject that does not say.
  bool wraps_by_default = false;
  // Whether it also runs on fake ranks and on C++ subjects.
  bool basic = false;
  // Whether it runs by default on real weights, where cases are dear.
  bool with_real_weights = false;
  // Whether its loads and saves are plain ones, whose memory is worth counting.
  bool counts_memory = false;
  // Whether it meets the faults of whole loads and saves. The hunt gives those one lane.
  bool moves_model = false;

  // Null if it applies only to mappings or to trainers.
  Plan (*plan)(const Setting&) = nullptr;
  // With every value that a saved case may have. The references must outlive the result.
  PropertyOptions (*options)(const Subject&, const std::vector<int>& worlds) = nullptr;

  // The rest may be null.
  // Runs a case of a mapping, in place of a plan.
  Attempt (*check_mapping)(const Lab&, const Case&) = nullptr;
  // The same for a trainer.
  Attempt (*check_trainer)(const Lab&, const Case&) = nullptr;
  // How many cases it gets by default, if they are dear.
  int (*cases)(const Subject&) = nullptr;
  // In place of the subject's loads or saves. None if the property does not apply.
  Names (*routes)(const Subject&) = nullptr;
  // Whether a model has anything for it to check.
  bool (*suits)(const Inventory&) = nullptr;
  // As ExcludingRule and NeededCapabilities, for what only this property does.
  std::optional<std::string> (*rule)(const Setting&) = nullptr;
  Names (*capabilities)(const Setting&) = nullptr;
  // Whether its cases run the subject's own save or write. A few then get many ranks.
  bool (*saves_own)(const Subject&) = nullptr;
  // Whether the case only saves its sharded model, as it can a pending sum.
  bool (*only_saves)(const Case&) = nullptr;
  // The world and the stacks that a case saves from, if they can differ from its own.
  Case (*saving)(const Case&) = nullptr;
  // Amends the control of a failed case. Returns false if there can be none.
  bool (*control)(const Accusation&, Case& control) = nullptr;
  // Another property's case, which failed in `step`, as a plainer one of this property.
  std::optional<Case> (*adopt)(const Case&, const std::string& step) = nullptr;
  // Goes on with a case that has passed so far.
  void (*follow_up)(const Lab&, const Case&, Attempt&) = nullptr;

  Names Routes(const Subject& subject) const;
  bool AppliesTo(const Subject& subject) const;
};

// Each after those that it builds on. list.cc has the list.
const std::vector<Property>& AllProperties();

// The one whose result is a mapping's map.
const Property& MapProperty();

// Throws BadInput.
const Property& FindProperty(std::string_view name);

// The option called `name`, of any property. Throws BadInput.
const Option& FindOption(const std::string& name);
Names OptionNames();
// Throws BadInput.
void RequireOption(const std::string& name, const std::string& value);

// The names and values that describe a case: first the defaults that are always named, then the
// options that it stores.
std::vector<std::pair<std::string, std::string>> NamedOptions(const Case& test_case);

// The world and the stacks that a case saves from.
Case SavingCase(const Case& test_case);

}  // namespace shardcheck
