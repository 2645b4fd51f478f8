#include "harness/judge/code.h"

#include <algorithm>
#include <array>

namespace shardcheck {
namespace {

// In the order of the enumeration.
constexpr auto kCodeTable = std::to_array<std::pair<std::string_view, Kind>>({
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
});
static_assert(kCodeTable.size() == static_cast<size_t>(Code::kOverBudget) + 1);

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

std::string_view Name(Code code) { return kCodeTable.at(static_cast<size_t>(code)).first; }

Kind KindOf(Code code) { return kCodeTable.at(static_cast<size_t>(code)).second; }

const Names& CodeNames() {
  static const Names names = [] {
    Names all;
    for (const auto& row : kCodeTable) all.emplace_back(row.first);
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
