#include "shardcheck/module_names.h"

#include <torch/nn/module.h>

#include <algorithm>
#include <string_view>

#include "harness/core/tensor/tensor.h"
#include "harness/libtorch/reference/require.h"

namespace shardcheck {
namespace {

constexpr std::string_view kXlaShardPrefix = "_fsdp_shard_FSDP_SHARD_SEPARATOR_";
constexpr std::string_view kXlaDot = "_FSDP_SHARD_SEPARATOR_";
// XLA needs two: a shard of a flat parameter. The bound ends a member that names its own holder.
constexpr int kFlatDepthMax = 8;

struct WrapperSegment {
  std::string_view text;
  // Whether state_dict() leaves it out.
  bool optional;
};

WrapperSegment SegmentOf(Wrapper wrapper) {
  switch (wrapper) {
    case Wrapper::kCheckpoint:
      return {"_checkpoint_wrapped_module", true};
    case Wrapper::kFsdp:
      return {"_fsdp_wrapped_module", true};
    case Wrapper::kCompile:
      return {"_orig_mod", false};
    case Wrapper::kDdp:
      return {"module", false};
    case Wrapper::kXlaFsdp:
      return {"_fsdp_wrapped_module", false};
    case Wrapper::kXlaFlatten:
      return {"_fpw_module", true};
    case Wrapper::kNone:
      break;
  }
  throw std::logic_error("a module that is no wrapper has no segment");
}

// A name that is partly resolved.
struct NameCursor {
  const ModuleTree* module;
  // The canonical path of `module`, with its final dot.
  std::string prefix;
  // The name from `module` on.
  std::string rest;
  // What an FSDP1 unit wraps, while only wrappers lie between that and `module`.
  const ModuleTree* unit = nullptr;
};

std::string DescribePlace(const NameCursor& cursor) {
  if (cursor.prefix.empty()) return "the root";
  return "'" + cursor.prefix.substr(0, cursor.prefix.size() - 1) + "'";
}

// XLA registers a shard on its wrapper, under the parameter's whole name with other dots.
std::string DecodeXlaShard(std::string name) {
  name.erase(0, kXlaShardPrefix.size());
  for (size_t at = name.find(kXlaDot); at != std::string::npos; at = name.find(kXlaDot, at)) {
    name.replace(at, kXlaDot.size(), ".");
  }
  return name;
}

void EnterWrapper(NameCursor& cursor) {
  const ModuleTree& wrapper = *cursor.module;
  const auto [segment, optional] = SegmentOf(wrapper.wrapper);
  Require(wrapper.children.size() == 1 && wrapper.children[0].name == segment, "the wrapper at ",
          DescribePlace(cursor), " must have one child, named '", segment, "'");
  if (wrapper.wrapper == Wrapper::kXlaFsdp && cursor.rest.starts_with(kXlaShardPrefix)) {
    cursor.rest = DecodeXlaShard(cursor.rest);
  }
  if (cursor.rest.starts_with(std::string(segment) + ".")) {
    cursor.rest.erase(0, segment.size() + 1);
  } else {
    Require(optional, "the wrapper at ", DescribePlace(cursor), " puts '", segment,
            ".' before every name");
  }
  cursor.module = &wrapper.children[0];
  if (wrapper.wrapper == Wrapper::kFsdp) cursor.unit = cursor.module;
}

// Descends to the module that holds the tensor.
NameCursor FindHolder(NameCursor cursor) {
  while (!cursor.module->flat_parameters.contains(cursor.rest)) {
    const Wrapper wrapper = cursor.module->wrapper;
    const bool is_flat = wrapper == Wrapper::kXlaFlatten
                             ? cursor.rest.starts_with("flat_param_")
                             : wrapper == Wrapper::kNone && cursor.rest == "_flat_param";
    Require(!is_flat, "the tree does not list the members of '", cursor.rest, "' at ",
            DescribePlace(cursor));
    if (wrapper != Wrapper::kNone) {
      EnterWrapper(cursor);
      continue;
    }
    const size_t dot = cursor.rest.find('.');
    if (dot == std::string::npos) break;
    const std::string name = cursor.rest.substr(0, dot);
    const auto& children = cursor.module->children;
    const auto child = std::find_if(children.begin(), children.end(),
                                    [&](const ModuleTree& node) { return node.name == name; });
    Require(child != children.end(), DescribePlace(cursor), " has no child '", name, "'");
    cursor = {&*child, cursor.prefix + name + ".", cursor.rest.substr(dot + 1)};
  }
  Require(!cursor.rest.empty(), "it names no tensor");
  return cursor;
}

using CanonicalEntries = std::vector<std::pair<std::string, at::Tensor>>;

// An undefined `value` expands names alone.
void ExpandName(const NameCursor& start, const at::Tensor& value, int depth,
                CanonicalEntries& entries) {
  const NameCursor holder = FindHolder(start);
  const auto flat = holder.module->flat_parameters.find(holder.rest);
  if (flat == holder.module->flat_parameters.end()) {
    entries.emplace_back(holder.prefix + holder.rest, value);
    return;
  }
  Require(depth < kFlatDepthMax, "the flat parameter '", holder.rest, "' contains itself");
  // FSDP1 registers its flat parameter inside a checkpoint wrapper, but names members from outside.
  const ModuleTree* origin = holder.unit != nullptr ? holder.unit : holder.module;
  int64_t offset = 0;
  for (const FlatMember& member : flat->second) {
    at::Tensor view;
    if (value.defined()) {
      const int64_t count = ByteCount(DType::kUInt8, member.shape).value_or(-1);
      Require(count >= 0 && count <= value.numel() - offset, "its member '", member.name,
              "' of shape ", Describe(member.shape), " does not fit at offset ", offset, " of ",
              value.numel(), " elements; gather a sharded flat parameter first");
      view = value.flatten().narrow(0, offset, count).view(member.shape);
      offset += count;
    }
    ExpandName({origin, holder.prefix, member.name}, view, depth + 1, entries);
    for (const std::string& name : member.tied) {
      ExpandName({origin, holder.prefix, name}, view, depth + 1, entries);
    }
  }
}

CanonicalEntries Canonicalize(const ModuleTree& tree, const std::string& name,
                              const at::Tensor& value) {
  CanonicalEntries entries;
  try {
    ExpandName({&tree, "", name}, value, 0, entries);
  } catch (const std::invalid_argument& error) {
    Refuse("cannot resolve '", name, "': ", error.what());
  }
  return entries;
}

}  // namespace

ModuleTree DescribeModule(const torch::nn::Module& module, const ModuleAnnotator& annotate) {
  ModuleTree node;
  for (const auto& child : module.named_children()) {
    node.children.push_back(DescribeModule(*child.value(), annotate));
    node.children.back().name = child.key();
  }
  if (annotate) annotate(module, node);
  return node;
}

std::vector<std::string> CanonicalNames(const ModuleTree& tree, const std::string& name) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : Canonicalize(tree, name, {})) keys.push_back(key);
  return keys;
}

StateDict CanonicalState(const ModuleTree& tree, const StateDict& state) {
  StateDict canonical;
  std::map<std::string, std::string> source_of;
  for (const auto& [name, tensor] : state) {
    for (const auto& [key, value] : Canonicalize(tree, name, tensor)) {
      const auto [source, is_new] = source_of.emplace(key, name);
      Require(is_new, "'", source->second, "' and '", name, "' both stand for '", key, "'");
      canonical[key] = value;
    }
  }
  return canonical;
}

}  // namespace shardcheck
