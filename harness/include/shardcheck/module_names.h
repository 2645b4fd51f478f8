#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "shardcheck/placement.h"
#include "shardcheck/state.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

// Finds the keys of the unwrapped model from the names of a wrapped one. Only the module tree says
// which segments are a wrapper's, since `module` is also a legal name for a child. A name that the
// tree does not have, or a malformed tree, throws std::invalid_argument.

namespace shardcheck {

// Each wrapper has one child, of the name given here.
enum class Wrapper : uint8_t {
  kNone,
  kCheckpoint,  // _checkpoint_wrapped_module
  kFsdp,        // _fsdp_wrapped_module; FSDP1, as FSDP2 changes no name
  kCompile,     // _orig_mod
  kDdp,         // module
  kXlaFsdp,     // _fsdp_wrapped_module
  kXlaFlatten,  // _fpw_module
};

// One of the tensors that lie end to end in a flat parameter.
struct FlatMember {
  // As the wrapper records it: from the module that FSDP1 wraps, and otherwise from the one that
  // holds the flat parameter. It may have wrappers' segments, and may name another flat parameter.
  std::string name;
  Shape shape;
  // Other names of the same tensor.
  std::vector<std::string> tied;
};

// A wrapped model's modules. Ordinary parameters and buffers are not listed.
struct ModuleTree {
  // What its parent calls it.
  std::string name;
  Wrapper wrapper = Wrapper::kNone;
  // By their names in this module: FSDP1's `_flat_param` and XLA's `flat_param_0`. List an XLA
  // shard too, with its one member, if CanonicalState should restore its shape.
  std::map<std::string, std::vector<FlatMember>> flat_parameters;
  std::vector<ModuleTree> children;
};

// Sets `wrapper` and `flat_parameters` in the node of a module that has them.
using ModuleAnnotator = std::function<void(const torch::nn::Module& module, ModuleTree& node)>;

// LibTorch has no wrappers of its own, so without `annotate` no module is one.
ModuleTree DescribeModule(const torch::nn::Module& module, const ModuleAnnotator& annotate = {});

// The keys that `name` stands for: one, or a flat parameter's members in order. `name` is from
// named_parameters(), named_buffers() or state_dict().
std::vector<std::string> CanonicalNames(const ModuleTree& tree, const std::string& name);

// Renames every entry, and cuts flat parameters into views of their members. A flat parameter must
// be whole; padding at its end is dropped. Refuses two entries for one key.
StateDict CanonicalState(const ModuleTree& tree, const StateDict& state);

}  // namespace shardcheck
