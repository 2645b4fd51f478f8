#pragma once

#include <cstdint>
#include <string_view>

#include "harness/protocol/names.h"

namespace shardcheck {

// When one case shows several of the first six, the earliest is reported: it explains the rest.
enum class Kind : uint8_t {
  kKeys,
  kShape,
  kDType,
  kTie,
  kLayout,
  kValues,
  kRaised,
  kAccepted,
  kCrash,
  kHang,
  kFlaky,
  kLeak,
  kMemory,
};

// As in reports: "values".
std::string_view Name(Kind kind);
const Names& KindNames();
// For people: "wrong values".
std::string_view Headline(Kind kind);

// What exactly went wrong. Each code is of one kind. Users' lists hold their names, so a name never
// changes.
enum class Code : uint8_t {
  kKeyMissing,
  kKeyUnexpected,
  kKeyMisnamed,
  kMisfitsMisreported,
  kWrongShape,
  kWrongDType,
  kWrongClass,
  kNotATensor,
  kTieBroken,
  kTieInvented,
  kNotGathered,
  kLayoutChanged,
  kShardResized,
  kWrongLocalShape,
  kShardsMisfit,
  kNotContiguous,
  kUnfrozen,
  kFrozen,
  kWrongRole,
  kFilesDamaged,
  kNeverLoaded,
  kStillOnMeta,
  kWrongValues,
  kWrongObject,
  kRestoreChangedValues,
  kRestoreChangedLayout,
  kRaised,
  kAccepted,
  kAcceptedBySomeRanks,
  kCrashed,
  kDeadlock,
  kRefusalStrandsRanks,
  kFlaky,
  kArgumentChanged,
  kModelChanged,
  kOptimizerChanged,
  kSettingChanged,
  kOverBudget,
  kLost,
  kForeign,
  kUnwritten,
  kPrecisionLost,
  kWrongScale,
  kStaleAfterReload,
  kDependsOnKeyOrder,
  kStaleAfterSync,
  kWrongAfterSync,
  kIrregularOrder,
  kIrregularKeys,
  kIrregularRanks,
  kUnequalCopies,
  kBiasApart,
  kNotAsDeclared,
  kMapChanged,
  kResumeDiffers,
  kSaveChangesRun,
  kWrongStep,
  kStalled,
  kWrongDevice,
};

// As in reports: "never_loaded".
std::string_view Name(Code code);
const Names& CodeNames();
Kind KindOf(Code code);
// For people: its kind's headline, unless it has one of its own.
std::string_view Headline(Code code);
// Throws BadInput.
Code ParseCode(std::string_view name);

}  // namespace shardcheck
