#pragma once

#include <string>
#include <vector>

#include "harness/protocol/evidence.h"
#include "harness/protocol/names.h"

namespace shardcheck {

inline constexpr const char* kCallsReport = "calls";

// What a plain model consists of, without values.
struct Inventory {
  // Takes the reports of a "describe" step, and kCallsReport if there is one.
  explicit Inventory(const RankRecord& record);
  // A trainer's, which has no plain model.
  Inventory() = default;

  // Parameters and buffers by their path in the module tree.
  Report live;
  // The model's own state_dict().
  Report state;
  // Submodules that have parameters and can be wrapped, parents first.
  Names wrappable;
  // Those of them that can be sharded by themselves: they share no tensor with the rest, and a
  // forward pass, if the subject has one, uses their parameters only by calling them.
  Names shardable;
  bool root_is_container = false;
  bool has_ties = false;
  bool has_shared_module = false;

  // Whether its values are kept in files and compared in blocks.
  bool IsLarge() const;
  bool HasSubclass() const;
  bool HasQuantized() const;
  // Whether a hook gives a tensor another key in the state than in the tree.
  bool RenamesKeys() const;
  // The first key of each parameter that is trained.
  Names TrainedKeys() const;
  // Every key of the parameters that are not.
  Names FrozenKeys() const;
  std::vector<const Holding*> Parameters() const;
  // The keys of `state` that are not tensors.
  Names ObjectKeys() const;
};

// Whether `path` is `ancestor` or lies below it.
bool IsWithin(const std::string& path, const std::string& ancestor);

// Values for the dense tensors of `report` that belong in a checkpoint. Tied keys get one tensor.
// Those that `weights` has in the same shape are taken from it. A large model's are streamed, and
// never `wide`.
State GenerateState(const Report& report, uint64_t seed, const State& weights = {},
                    bool wide = false);

}  // namespace shardcheck
