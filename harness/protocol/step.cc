#include "harness/protocol/step.h"

#include <array>

namespace shardcheck {

std::string_view Name(Op op) {
  // clang-format off
  constexpr auto kNames = std::to_array<std::string_view>({
      "admit", "declare", "build", "simplify", "keep_objects", "describe",
      "shard", "materialize", "poison", "fill",
      "observe", "observe:calls", "observe:extra_state", "observe:modes", "observe:optimizer",
      "observe:settings", "observe:values",
      "prepare:blank_source", "prepare:copy_saved", "prepare:files", "prepare:folder",
      "prepare:history", "prepare:moments",
      "prepare:optimizer", "prepare:settle", "prepare:unsettle",
      "prepare:update", "prepare:watch",
      "load", "load:dcp", "load:file", "load:own_files", "load:rank_file",
      "save", "save:dcp", "save:file", "save:own_files", "save:rank_file",
      "name_optimizer", "save_optimizer", "load_optimizer", "update", "outputs", "weights",
      "into", "prepare:pass", "prepare:mend", "load:destination", "observe:destination",
      "declares", "save:destination", "outputs:destination",
      "trainer", "update:trainer", "sync",
      "build:trainer", "step", "save:trainer", "save:result", "load:trainer", "observe:restored",
      "observe:state", "prepare:keep", "prepare:put_back", "prepare:watch_files", "prepare:signal",
      "call"});
  // clang-format on
  static_assert(kNames.size() == static_cast<size_t>(Op::kCall) + 1);
  return kNames.at(static_cast<size_t>(op));
}

std::string Label(const Step& step) {
  const std::string_view name = Name(step.op);
  return std::string(name.substr(0, name.find(':')));
}

bool Reports(const Step& step, const std::string& name) {
  if (step.op == Op::kNameOptimizer)
    return name == kOptimizerStateKeys || name == kOptimizerGroupKeys;
  const std::string watched = step.arguments.value("watch", "");
  return name == step.arguments.value("name", "") || name == watched ||
         name == watched + " before" || name == watched + " as given";
}

Json EncodeSteps(const Steps& steps) {
  Json encoded = Json::array();
  for (const Step& step : steps) encoded.push_back(Json::array({Name(step.op), step.arguments}));
  return encoded;
}

}  // namespace shardcheck
