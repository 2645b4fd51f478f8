#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "harness/checkpoint/formats/coverage.h"
#include "harness/checkpoint/formats/rank_state.h"

namespace shardcheck {

struct XlaPlace {
  int rank;
  int world;
};

// Nothing unless `root` has XLA FSDP's `shard_metadata`. Throws BadInput.
std::optional<XlaPlace> FindXlaPlace(Pickled root);

// How XLA FSDP cut a model up, from `shard_metadata`. All methods throw BadInput.
class XlaPlan {
 public:
  explicit XlaPlan(Pickled root);

  // Checks that another rank's file has the same plan.
  void RequireSame(Pickled root) const;

  // Adds the entries to `checkpoint`, with the model's whole and under their unwrapped names.
  void Consolidate(std::deque<RankedEntry>& entries, Checkpoint& checkpoint) const;

 private:
  struct Parameter {
    // With the wrappers' names in it.
    std::string name;
    Shape shape;
    bool operator==(const Parameter&) const = default;
  };

  void AddParameter(const std::string& prefix, const Parameter& parameter, RankedEntry& shards,
                    Checkpoint& checkpoint) const;

  // By the shard's key in the model's state dict.
  std::map<std::string, Parameter, std::less<>> parameters_;
  // What each flat parameter is made of, by its name.
  std::map<std::string, std::vector<Parameter>> flattened_;
};

}  // namespace shardcheck
