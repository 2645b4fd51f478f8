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
  // Whether generated values span their dtype's range.
  bool wide = false;
  // For a control: the call that the subject's own load made.
  const HookTrace* call = nullptr;
  // For a control: the finding that it may show too. Steps that cannot bear on it may be left out.
  const Finding* sought = nullptr;

  // Whether the subject's own `hook` is used. A control has none of its code.
  bool Uses(std::string_view hook) const { return !control && subject.Has(hook); }
  // The checkpoint for the tensors of `report`.
  State Source(const Report& report) const;
};

// The stages that every plan has. One device comes first, and these ranks last.
inline constexpr const char* kReferenceStage = "one device";
inline constexpr const char* kRanksStage = "ranks";

// One world, and what it does. A stage without steps starts no process.
struct Stage {
  std::string name;
  // Or kSingleDevice.
  int world;
  Steps steps;
};

// One side of a check: what each process of a stage reported under a name.
struct Side {
  std::string report;
  std::string stage = kRanksStage;
};

// One comparison that a plan asks for.
struct Check {
  enum class Form : uint8_t {
    kTensors,    // Each rank's keys and tensors against one device's.
    kKeys,       // Only the keys. This needs no premise.
    kUnchanged,  // Each rank against the rank of the same number, bit for bit.
    kFiles,      // The files that the ranks wrote against one device's tensors.
    kSource,     // One device's loaded tensors against the checkpoint.
  };
  // What may differ, unless the user says.
  enum class Precision : uint8_t { kMoved, kExact, kUpdated, kOutput };

  // The ranks' report `name` against one device's. Findings call it by that name.
  static Check Of(const std::string& name, const std::string& step,
                  Precision precision = Precision::kMoved);

  bool HasTolerances() const { return form == Form::kTensors || form == Form::kFiles; }

  Form form = Form::kTensors;
  Side actual;
  Side expected;
  // The step that a finding is laid to, and the name of the thing in explanations.
  std::string step;
  std::string what;
  Precision precision = Precision::kMoved;
  // The ranks' earlier report whose layouts must be kept. May be empty.
  std::string before;
  // Whether it is of the model's own state. Other findings say what they are in.
  bool of_model = false;
  // Whether the report is of the live model, whose ties count.
  bool live = false;
  // Whether non-persistent buffers are compared although the model was built on meta.
  bool transients = false;
  // Whether a parameter may have taken the strides of the tensor that it was loaded from.
  bool any_strides = false;
  bool whole = false;
  bool poisoned = false;
  // Whether what is no tensor is compared by value.
  bool objects = true;
  // Whether wrong values mean only that the case could not be set up.
  bool premise = false;
  // Whether the report is of the objects that a dict had before the step, wherever they are now.
  bool as_given = false;
  // Whether an empty report is inconclusive.
  bool needs_entries = false;
  // False if a control lacks what is compared, so that its passing clears nobody.
  bool control_has_it = true;
  // Of its findings, if that does not depend on what differs.
  std::optional<Code> code;
  // See Finding.
  std::string origin;
};

struct Plan {
  // One device's steps, and those of the case's ranks.
  Plan(const Setting& setting, Steps reference, Steps ranks, State source);
  Plan() = default;

  // In the order in which they run.
  std::vector<Stage> stages;
  // What every stage is given.
  State source;
  // The first that fails gives the verdict. Each is made once its `actual` side has run.
  std::vector<Check> checks;

  // Whether a rank that did not finish is reported in place of a check that failed before it.
  bool ending_first = false;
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

  Steps& reference() { return stages.front().steps; }
  Steps& ranks() { return stages.back().steps; }
  // Appends to one device's steps and to the ranks'.
  void AddToBoth(const Steps& steps);

  // The positions of a side's stage, and of the step in it that makes the report. Asserts that
  // there are both.
  std::pair<size_t, size_t> Locate(const Side& side) const;
  // Asserts that every check can be made, so that none is skipped in silence.
  void Validate() const;
  // The position of the first check that holds ranks to one device's `report`.
  size_t CheckAgainst(const std::string& report) const;
};

void Append(Steps& steps, const Steps& more);

// Turns a plan into one for fake ranks: every model is built on meta, and nothing holds values.
void RemoveValues(const Setting& setting, Plan& plan);

}  // namespace shardcheck
