// The layout of an ordinary subject whose shard cuts plain tensors, or removes or renumbers
// modules.
#pragma once

#include <map>
#include <variant>

#include "properties/traced/probing.h"

namespace shardcheck {

struct TracedLayout {
  // What one tensor of a rank is of the plain model.
  struct Share {
    Shape local_shape;
    bool trainable = false;
    // The key of the one tensor that it stands for, in the layout that it declares. Or else empty.
    std::string alias;
    // Otherwise, for each tensor that it has elements of, which those are and where.
    std::map<std::string, Scattered> parts;
    // Whether the shard makes it all zeros, as it may a bias that another rank adds.
    bool is_zeros = false;
  };

  // By rank and key. Empty where a built-in recipe only leaves keys out.
  std::vector<std::map<std::string, Share>> ranks;
  // Whether the shard keeps no values, so that the subject's load was traced.
  bool by_load = false;
  // Whether some tensor has no alias, whether some has an alias other than its key, and whether
  // some rank lacks a tensor of the plain model altogether.
  bool cuts = false;
  bool renames = false;
  bool staged = false;
};

// Null if the model's keys and declared layouts say it all, or if no map of copies was found. An
// attempt is one whose map is at fault.
using LayoutOrFault = std::variant<std::shared_ptr<const TracedLayout>, Attempt>;

// For the case's model and world, and its own shard.
LayoutOrFault TraceLayout(const Lab& lab, const Case& test_case);

// The map of the subject's own load if it has one, or else of the case's sharding. May be null.
std::shared_ptr<const TraceMap> MapOfSubject(const Lab& lab, const Case& test_case,
                                             const Inventory& model);

// Whether some rank lacks a tensor of `plain`, or has it in another shape.
bool ChangesStructure(const Report& plain, const std::vector<Sighting>& sharded);

}  // namespace shardcheck
