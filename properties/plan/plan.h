#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/judge/verdict.h"
#include "harness/protocol/executor.h"
#include "properties/plan/inventory.h"
#include "properties/plan/options.h"

namespace shardcheck {

// A case, with what is known of its models before it runs.
struct Setting {
  const Subject& subject;
  const Case& test_case;
  const Inventory& model;
  const Inventory& saved;
  // Whether a plain model of the same tree stands in for the subject's.
  bool control = false;
  // False on fake ranks.
  bool values = true;
  // The checkpoint's real weights, if the subject names any.
  State weights;

  // Whether the subject's own `hook` is used. A control has none of its code.
  bool Uses(std::string_view hook) const { return !control && subject.Has(hook); }
  // The checkpoint for the tensors of `report`.
  State Source(const Report& report) const;
};

// One comparison that a plan asks for. The driver and the repro script both make it.
struct Check {
  enum class Form : uint8_t {
    kRanks,      // Each rank's `report` against one device's `expected`.
    kUnchanged,  // Each rank's `report` against its own `expected`, bit for bit.
    kTwoRuns,    // One device's `report` against its own `expected`.
    kFiles,      // The files that the ranks wrote against one device's `expected`.
  };
  // What may differ, unless the user says.
  enum class Precision : uint8_t { kMoved, kExact, kUpdated, kOutput };

  Form form = Form::kRanks;
  std::string report;
  std::string expected;
  // The step that a finding is laid to, and the name of the thing in explanations.
  std::string step;
  std::string what;
  // The ranks' earlier report whose layouts must be kept. May be empty.
  std::string before;
  // Whether the report is of the live model, whose ties count.
  bool live = false;
  bool whole = false;
  bool poisoned = false;
  // Whether what is no tensor is compared by value.
  bool objects = true;
  // Whether wrong values mean only that the case could not be set up.
  bool premise = false;
  Precision precision = Precision::kMoved;
  // Of its findings, if that does not depend on what differs.
  std::optional<Kind> kind;
};

struct Plan {
  Steps reference;
  Steps sharded;
  // What every side is given.
  State source;
  // The first that fails gives the verdict.
  std::vector<Check> checks;
  // A world of another size that runs first, and leaves files.
  Steps saving;
  int saving_world = 0;
  // Whether `sharded` runs on one device after all.
  bool ends_on_one_device = false;
  // Whether the steps need a folder that outlasts a world.
  bool keeps_files = false;
  // The label of the step in whose last use one device may refuse. Then every rank must.
  std::string refusable = "load";
  // Whether that needs no declaration by the subject.
  bool expects_refusal = false;
  // The label of a step in which the ranks may refuse by themselves, if all do.
  std::string may_refuse;
  // What the user should know if they do not.
  std::string note_if_accepted;

  // Appends to one device's steps and to the ranks'.
  void AddToBoth(const Steps& steps);
};

void Append(Steps& steps, const Steps& more);

// Turns a plan into one for fake ranks: every model is built on meta, and nothing holds values.
void RemoveValues(const Setting& setting, Plan& plan);

}  // namespace shardcheck
