#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/core/base/json.h"
#include "harness/protocol/names.h"

namespace shardcheck {

// What a rank can be asked to do. step.cc has the name that ranks know each by.
enum class Op : uint8_t {
  kAdmit,
  kDeclare,
  kBuild,
  kSimplify,
  kKeepObjects,
  kDescribe,
  kShard,
  kMaterialize,
  kPoison,
  kFill,
  kObserve,
  kObserveCalls,
  kObserveExtraState,
  kObserveModes,
  kObserveOptimizer,
  kObserveSettings,
  kObserveValues,
  kPrepareBlankSource,
  kPrepareCopySaved,
  kPrepareFiles,
  kPrepareFolder,
  kPrepareHistory,
  kPrepareMoments,
  kPrepareOptimizer,
  kPrepareSettle,
  kPrepareUnsettle,
  kPrepareUpdate,
  kPrepareWatch,
  kLoad,
  kLoadDcp,
  kLoadFile,
  kLoadOwnFiles,
  kLoadRankFile,
  kSave,
  kSaveDcp,
  kSaveFile,
  kSaveOwnFiles,
  kSaveRankFile,
  kNameOptimizer,
  kSaveOptimizer,
  kLoadOptimizer,
  kUpdate,
  kOutputs,
  kWeights,
  kInto,
  kPreparePass,
  kPrepareMend,
  kLoadDestination,
  kObserveDestination,
  kDeclaredParts,
  kSaveDestination,
  kDestinationOutputs,
  kTrainer,
  kUpdateTrainer,
  kSync,
  kBuildTrainer,
  kTrain,
  kSaveTrainer,
  kAwaitSave,
  kLoadTrainer,
  kObserveRestored,
  kObserveState,
  kKeepState,
  kPutBack,
  kWatchFiles,
  kSignalWatch,
  kCall,
};

struct Step {
  Op op;
  // The keyword arguments of the rank's function.
  Json arguments = Json::object();
};
using Steps = std::vector<Step>;

// The reports that Op::kNameOptimizer makes.
inline constexpr const char* kOptimizerStateKeys = "optimizer state";
inline constexpr const char* kOptimizerGroupKeys = "optimizer groups";

// As ranks take it: "load:file".
std::string_view Name(Op op);
// What ranks and findings call a step: "load" for "load:file".
std::string Label(const Step& step);

// Whether the step makes the report `name`, for a check to read.
bool Reports(const Step& step, const std::string& name);

// [[name, arguments], ...]
Json EncodeSteps(const Steps& steps);

}  // namespace shardcheck
