#pragma once

#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "harness/core/compare/tolerance.h"
#include "harness/judge/code.h"
#include "harness/protocol/evidence.h"
#include "harness/protocol/file_operation.h"

namespace shardcheck {

// In place of a rank's number: the single device.
inline constexpr int kOneDevice = -1;
// And the files that ranks wrote.
inline constexpr int kInFiles = -2;

// The step of a finding in which the single device departs from a golden.
inline constexpr const char* kSingleDeviceStep = "single device";

// The details of a finding. Each is about the first rank at fault, and their holdings have no
// values.

struct WrongKeys {
  int rank;
  Names missing;
  Names unexpected;
};

struct WrongTie {
  int rank;
  std::string key;
  std::string other;
  bool should_be_tied;
};

// A tensor's shape, dtype, layout or flags, or an object's value. Where a load changed the layout,
// `expected` is what the rank held before.
struct WrongHolding {
  Code code;
  int rank;
  Holding expected;
  Holding actual;
};

struct WrongValues {
  std::string key;
  // Several, if they hold the terms of a pending sum.
  std::vector<int> ranks;
  int64_t wrong;
  int64_t total;
  Tolerance tolerance;
  // The worst element: where it is in the whole tensor and in the rank's flattened part.
  Shape index;
  int64_t local_index;
  Number expected;
  Number actual;
  // From ExplainDifference.
  std::string cause;
};

// Shards that make no whole, or files that cannot be read. `problem` is the assembler's or the
// reader's. The key is empty if no file could be opened.
struct BadShards {
  std::string key;
  std::string problem;
};

// An entry that is not what the same rank had before. It is absent on a side that has no holding.
struct Changed {
  int rank;
  std::string key;
  std::optional<Holding> was;
  std::optional<Holding> now;
  // If only values changed: the first that did, and what it held before and after.
  int64_t local_index = -1;
  std::vector<Tensor> elements;
};

// Where ranks stand that did not all finish.
struct Whereabouts {
  std::vector<int> ranks;
  Ending ending = Ending::kRunning;
  std::string step;
  // As in a RankRecord.
  std::string error_type;
  std::string error_text;
  Frames stack;
  std::optional<Call> last_call;
  // A call that cannot complete, the ranks that never made it, and one that made another.
  std::optional<Call> waits_in;
  std::vector<int> absent;
  std::optional<std::pair<int, Call>> met;
};

// A deadlock that a simulated world proved, in its own words.
struct ProvedDeadlock {
  std::string text;
};

// Some refused, and the finding's ranks or those who wait did not. Nobody refused where one device
// accepts what the subject says that it refuses.
struct Refusal {
  std::vector<int> refusing;
  Whereabouts first;
};

// The bytes of tensors that one rank had on its device during one step.
struct RankMemory {
  int64_t peak = 0;
  // Its own part of the model, before the step or after it, whichever is more.
  int64_t shards = 0;
  // The largest single allocation.
  int64_t largest = 0;
  // What the subject allows beyond `shards`.
  std::optional<int64_t> budget;

  int64_t extra() const { return std::max<int64_t>(0, peak - shards); }
};

struct OverBudget {
  RankMemory used;
  // The tensors that are as large as its largest allocation, if that alone exceeds the budget.
  Names keys;
};

struct ElementOf {
  // Empty for no element.
  std::string key;
  Shape shape;
  // Row-major.
  int64_t position = 0;
};

// An element of a rank's local tensor, and the checkpoint's element that it holds.
struct Landing {
  int rank = 0;
  ElementOf held;
  ElementOf source;
  // Whether it is the source's times `scale`, plus `shift`.
  bool is_linear = false;
  double scale = 1;
  double shift = 0;
};

// A destination's claim that a box of one of its tensors is a box of one of the checkpoint's.
struct DeclaredPart {
  // Who claims it, in the user's words.
  std::string by;
  std::string key;
  Shape start;
  Shape shape;
  std::string source;
  // Where the box begins in the source, which may have more dimensions in front.
  Shape offsets;
};

// A fault in a traced map.
struct MapFault {
  // The boxes at fault. Where a map has changed, the rules that are gone.
  Names parts;
  // The rules of the tensors concerned.
  Names rules;
  std::vector<Landing> landings;
  // For a wrong scale, the landings are the element's and its scale's. These are the powers to
  // which the rank's scale and the source's apply, and how far the results may differ: by a share
  // of the value, and by steps of the rank's scale.
  std::pair<int, int> powers = {1, 1};
  std::pair<double, double> slack;
  // The claim that the first landing belies. A second landing is what it claims for that element,
  // if the checkpoint has such an element.
  std::optional<DeclaredPart> declared;
  // After a weight sync: how many syncs there had been, and whether the trainer's weights changed
  // before the last.
  int syncs = 0;
  bool updated = false;
};

// What each rank's load of a trainer returned, and the steps that it could rightly return.
struct WrongStep {
  Names returned;
  std::vector<int> allowed;
};

// What a trainer's run had been through when it went wrong.
struct Ordeal {
  // The steps at which it was resumed in new processes, and the world that saved, if another did.
  std::vector<int> resumes;
  int saved_world = 0;
  // The step of its last save. That is the one that was interrupted, if one was.
  int saved_at = 0;
  std::optional<Interruption> interruption;
  std::vector<FolderEntry> left;
  // The first step at which it differed from the straight run. 0 if it did not get so far.
  int step = 0;
  // The state that differed right after the last load, or else the last save. `confirmed` says that
  // the run agrees once just this state is put back.
  std::vector<Changed> state;
  bool confirmed = false;
};

using Detail = std::variant<WrongKeys, WrongTie, WrongHolding, WrongValues, BadShards, Changed,
                            Whereabouts, ProvedDeadlock, Refusal, OverBudget, MapFault, WrongStep>;

// A disagreement, as data. wording.h turns it into text.
struct Finding {
  Code code = Code::kWrongValues;
  // The step that went wrong: "shard", "load", "save" and so on.
  std::string step;
  // For an exception or a crash: its type, and the innermost file and function. Otherwise `site`
  // tells apart the things that one step can get wrong.
  std::string error_type;
  std::string site;
  Names keys;
  // Those at fault, not their victims.
  std::vector<int> ranks;
  // The name of what was compared: "model", "saved optimizer".
  std::string what;
  // The first is the witness of `code`. Where many keys are wrong, the first few have one each.
  std::vector<Detail> details;
  // Where the keys came from, if the user may not expect it.
  std::string origin;
  // Set for a trainer.
  std::optional<Ordeal> ordeal;

  Kind kind() const { return KindOf(code); }
  // What stays the same while a case shrinks: no ranks, shapes, keys or line numbers.
  std::string Signature() const;
  // Whether the case's later steps were never run.
  bool CutsCaseShort() const;
};

// How many keys of a finding get details.
inline constexpr size_t kKeysDetailedMax = 4;

Holding WithoutValues(const Holding& holding);
// Whether two holdings are the same object, or tensors of one dtype, shape and layout.
bool AreOfOneForm(const Holding& a, const Holding& b);

struct Verdict {
  enum class Outcome : uint8_t {
    kAgree,
    kFinding,
    kBroken,        // The subject fails on one device too.
    kInconclusive,  // It ran, and nothing follows from what was seen.
    kNotRun,        // A rule excludes it, or a capability is missing.
    kMisdeclared,   // What the subject says of itself makes no sense.
  };

  static Verdict Of(Finding finding);
  static Verdict Of(Outcome outcome, std::string reason);

  bool agrees() const { return outcome == Outcome::kAgree; }
  bool found() const { return outcome == Outcome::kFinding; }
  bool compared() const { return agrees() || found(); }

  Outcome outcome = Outcome::kAgree;
  Finding finding;
  // Findings of other kinds that the same comparison shows.
  std::vector<Finding> beside;
  // For the last four outcomes.
  std::string reason;
  // What the user should know about what was and was not compared.
  std::set<std::string> notes;
  // Whether saved files lack some of the model's keys, and have others.
  bool has_foreign_keys = false;
  // Set by a case that looked for the subject's globs: those that matched no key.
  std::optional<std::set<std::string>> idle_globs;
  // The largest part of a tolerance that was used, from 0 to 1.
  double tolerance_used = 0;
};

}  // namespace shardcheck
