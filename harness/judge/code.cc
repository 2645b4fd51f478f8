#include "harness/judge/code.h"

#include <algorithm>
#include <array>

namespace shardcheck {
namespace {

struct CodeRow {
  std::string_view name;
  Kind kind;
  std::string_view headline = {};
};

// In the order of the enumeration.
constexpr auto kCodeTable = std::to_array<CodeRow>({
    {"key_missing", Kind::kKeys},
    {"key_unexpected", Kind::kKeys},
    {"key_misnamed", Kind::kKeys},
    {"misfits_misreported", Kind::kKeys},
    {"wrong_shape", Kind::kShape},
    {"wrong_dtype", Kind::kDType},
    {"wrong_class", Kind::kDType},
    {"not_a_tensor", Kind::kDType},
    {"tie_broken", Kind::kTie},
    {"tie_invented", Kind::kTie},
    {"not_gathered", Kind::kLayout},
    {"layout_changed", Kind::kLayout},
    {"shard_resized", Kind::kLayout},
    {"wrong_local_shape", Kind::kLayout},
    {"shards_misfit", Kind::kLayout},
    {"not_contiguous", Kind::kLayout},
    {"unfrozen", Kind::kLayout},
    {"frozen", Kind::kLayout},
    {"wrong_role", Kind::kLayout},
    {"files_damaged", Kind::kLayout},
    {"never_loaded", Kind::kValues},
    {"still_on_meta", Kind::kValues},
    {"wrong_values", Kind::kValues},
    {"wrong_object", Kind::kValues},
    {"restore_changed_values", Kind::kValues},
    {"restore_changed_layout", Kind::kValues},
    {"raised", Kind::kRaised},
    {"accepted", Kind::kAccepted},
    {"accepted_by_some_ranks", Kind::kAccepted},
    {"crashed", Kind::kCrash},
    {"deadlock", Kind::kHang},
    {"refusal_strands_ranks", Kind::kHang},
    {"flaky", Kind::kFlaky},
    {"argument_changed", Kind::kLeak},
    {"model_changed", Kind::kLeak},
    {"optimizer_changed", Kind::kLeak},
    {"setting_changed", Kind::kLeak},
    {"over_budget", Kind::kMemory},
    {"lost", Kind::kValues, "part of the checkpoint is lost"},
    {"foreign", Kind::kValues, "values have no origin in the checkpoint"},
    {"unwritten", Kind::kValues, "part of the destination is never written"},
    {"precision_lost", Kind::kValues, "values are rounded on their way"},
    {"wrong_scale", Kind::kValues, "an element has another block's scale"},
    {"stale_after_reload", Kind::kValues, "a second load differs from a first"},
    {"depends_on_key_order", Kind::kValues, "the result depends on the order of the keys"},
    {"stale_after_sync", Kind::kValues, "a sync leaves earlier weights in the engine"},
    {"wrong_after_sync", Kind::kValues, "a sync differs from a cold load"},
    {"irregular_order", Kind::kLayout, "the map is irregular"},
    {"irregular_keys", Kind::kLayout, "the map is irregular"},
    {"irregular_ranks", Kind::kLayout, "the map is irregular"},
    {"unequal_copies", Kind::kLayout, "the map is irregular"},
    {"bias_apart", Kind::kLayout, "the map is irregular"},
    {"not_as_declared", Kind::kLayout, "a part is not where it is declared to be"},
    {"map_changed", Kind::kLayout, "the map has changed"},
    {"resume_differs", Kind::kValues, "a resumed run differs from one that never stopped"},
    {"save_changes_run", Kind::kValues, "saving changes the run"},
    {"wrong_step", Kind::kValues, "the load returns the wrong step"},
    {"stalled", Kind::kHang, "the run stalls after an interrupted save"},
    {"wrong_device", Kind::kLayout, "a tensor is on the wrong device"},
});
static_assert(kCodeTable.size() == static_cast<size_t>(Code::kWrongDevice) + 1);

}  // namespace

const Names& KindNames() {
  static const Names names = {"keys",     "shape", "dtype", "tie",   "layout", "values", "raised",
                              "accepted", "crash", "hang",  "flaky", "leak",   "memory"};
  return names;
}

std::string_view Name(Kind kind) { return KindNames().at(static_cast<size_t>(kind)); }

std::string_view Headline(Kind kind) {
  constexpr std::array kHeadlines = {"wrong keys",
                                     "wrong shape",
                                     "wrong dtype",
                                     "wrong ties",
                                     "wrong layout",
                                     "wrong values",
                                     "a rank raised",
                                     "accepted what one device refuses",
                                     "a rank crashed",
                                     "deadlock",
                                     "fails only sometimes",
                                     "a side effect",
                                     "over its memory budget"};
  return kHeadlines.at(static_cast<size_t>(kind));
}

std::string_view Name(Code code) { return kCodeTable.at(static_cast<size_t>(code)).name; }

Kind KindOf(Code code) { return kCodeTable.at(static_cast<size_t>(code)).kind; }

std::string_view Headline(Code code) {
  const CodeRow& row = kCodeTable.at(static_cast<size_t>(code));
  return row.headline.empty() ? Headline(row.kind) : row.headline;
}

const Names& CodeNames() {
  static const Names names = [] {
    Names all;
    for (const auto& row : kCodeTable) all.emplace_back(row.name);
    return all;
  }();
  return names;
}

Code ParseCode(std::string_view name) {
  const Names& names = CodeNames();
  RequireKnown("code", name, names);
  return static_cast<Code>(std::find(names.begin(), names.end(), name) - names.begin());
}

}  // namespace shardcheck
