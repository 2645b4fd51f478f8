#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/core/base/json.h"
#include "harness/core/compare/tolerance.h"
#include "harness/protocol/names.h"

namespace shardcheck {

// The values that something is drawn from, numbered from the simplest.
class Space {
 public:
  // The integers from `low` to `high`, both included.
  Space(int64_t low, int64_t high, bool changing = false);
  explicit Space(std::vector<Json> options, bool changing = false);

  int64_t size() const { return size_; }
  bool ordered() const { return options_.empty(); }
  // Whether a checkpoint may have another value than the model.
  bool changing() const { return changing_ && size_ > 1; }

  Json At(int64_t index) const;
  std::optional<int64_t> IndexOf(const Json& value) const;

 private:
  std::vector<Json> options_;
  int64_t low_ = 0;
  int64_t size_;
  bool changing_;
};

struct Parameter {
  std::string name;
  Space space;
  // Whether outputs must not depend on it.
  bool invariant = false;
};

inline constexpr int kTrainerStepsMin = 2;
inline constexpr int kTrainerStepsMax = 1000;

// What the driver knows of a user's subject. The code stays in the ranks.
struct Subject {
  fs::path file;
  std::string name;
  // What the subject says of itself, which is printed before its checks.
  std::string about;
  // Written in C++. It has only its own functions, and no save routes unless it has a save.
  bool compiled = false;
  std::vector<Parameter> params;
  // Names of dtypes. An empty name leaves the model as it was built.
  Space dtype{{Json("float32")}};
  Names inits = {"eager"};
  // Each of these three is either built-in names or kOwn alone.
  Names shards = {"fsdp2"};
  Names loads = LoadRoutes();
  Names saves = SaveRoutes();
  // The wrappers to draw into stacks, if the user said which.
  std::optional<Names> wrappers;
  bool own_save_optimizer = false;
  bool own_reference = false;
  bool has_where = false;
  // Whether checkpoints hold real weights that it names, and not generated ones.
  bool has_weights = false;
  // Whether memory is counted even in small cases: it has a budget, or the user asked.
  bool counts_memory = false;
  std::vector<ToleranceRule> tolerances;
  // The optional functions that it has, by their arguments' names.
  Names hooks;
  // How its own load treats a key that does not fit, if it says.
  std::optional<bool> strict;
  // Whether its own files load at another world size.
  bool reshards = true;
  // The properties that it asks for, and those that its stack can run, if it says which.
  std::optional<Names> properties;
  std::optional<Names> supports;
  // Globs of the keys that are never compared.
  Names ignore;
  // Globs of the only keys that its own files are meant to hold. Empty for all.
  Names writes;
  // Whether its `where` is given the world size.
  bool where_names_world = false;
  // Whether it loads its model's checkpoint into another model. These are then globs: of the
  // checkpoint's keys that may reach no rank, and of the destination's that may stay unwritten.
  bool is_mapping = false;
  Names drops;
  Names keeps;
  // Globs of the checkpoint's keys that change between syncs. Empty for its trained parameters.
  Names trained;
  // The length of a trainer's run. 0 for any other subject.
  int steps = 0;
  // Whether it is the hunt's. Its choices are then drawn sparsely, and a case names only those that
  // are not the first.
  bool generated = false;

  bool is_trainer() const { return steps > 0; }
  bool Has(std::string_view hook) const { return Contains(hooks, hook); }
  bool Saves(std::string_view route) const { return Contains(saves, route); }
  bool HasChangingSpace() const;
};

// Whether a target's file is a program with C++ subjects, and not a Python file.
bool IsCompiled(const fs::path& file);

// Validates a rank's description of a subject. Throws BadInput, naming the subject.
Subject DecodeSubject(const fs::path& file, const Json& description);

Json EncodeTolerances(const std::vector<ToleranceRule>& rules);
std::vector<ToleranceRule> DecodeTolerances(const Json& rules);

}  // namespace shardcheck
