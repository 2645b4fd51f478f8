// refusal: a checkpoint that does not fit is refused on every rank, or tolerated, as on one device.

#include <algorithm>

#include "harness/core/tensor/values.h"
#include "properties/plan/steps.h"
#include "properties/property.h"

namespace shardcheck {
namespace {

constexpr const char* kMisfits = "keys that did not fit";

const Option kDamage = {
    .name = "damage",
    .values = {"missing", "extra", "longer", "shorter", "extra_dimension", "cut_file", "lost_file"},
    .even = true,
    .always_named = true};
const Option kEntry = {"entry", {"first", "last", "buffer", "any"}, true};

bool DamagesFile(const Case& test_case) { return kDamage.In(test_case).ends_with("_file"); }

bool DamagesShape(const Case& test_case) {
  return Contains({"longer", "shorter", "extra_dimension"}, kDamage.In(test_case));
}

// A subject's own load that does not say how strict it is may take a wrong key either way.
bool MayBeLenient(const Setting& setting) {
  const Case& test_case = setting.test_case;
  return test_case.route == kOwn && !test_case.strict && !setting.subject.strict;
}

// The entry to damage. A tied one is passed over, since its partner stands in for it.
const Holding* Victim(const Setting& setting) {
  const Report& state = setting.model.state;
  const std::vector<size_t> ties = state.Ties();
  std::vector<const Holding*> entries;
  for (size_t i = 0; i < ties.size(); ++i) {
    const Holding& entry = state.holdings()[i];
    const int64_t rows_min = kDamage.In(setting.test_case) == "shorter" ? 2 : 1;
    const bool fits =
        entry.role != Role::kObject && !entry.shape.empty() && entry.shape[0] >= rows_min;
    if (fits && std::count(ties.begin(), ties.end(), ties[i]) == 1) entries.push_back(&entry);
  }
  if (entries.empty()) return nullptr;
  const std::string& which = kEntry.In(setting.test_case);
  if (which == "any") return entries[setting.test_case.data_seed % entries.size()];
  for (const Holding* entry : which == "buffer" ? entries : std::vector<const Holding*>()) {
    const Holding* live = setting.model.live.Find(entry->key);
    if (live != nullptr && live->role == Role::kBuffer) return entry;
  }
  return which == "first" ? entries.front() : entries.back();
}

State DamagedSource(const Setting& setting) {
  State source = setting.Source(setting.model.state);
  const std::string& damage = kDamage.In(setting.test_case);
  const Holding& victim = *Victim(setting);
  const auto entry = std::find_if(source.begin(), source.end(),
                                  [&](const NamedTensor& e) { return e.key == victim.key; });
  if (damage == "missing") {
    source.erase(entry);
  } else if (damage == "extra") {
    source.push_back(NamedTensor{victim.key + "_unexpected", entry->tensor, ""});
  } else if (DamagesShape(setting.test_case)) {
    Shape shape = victim.shape;
    shape[0] += damage == "longer" ? 1 : damage == "shorter" ? -1 : 0;
    if (damage == "extra_dimension") shape.push_back(1);
    const auto generate = entry->tensor.streamed() ? StreamValues : GenerateValues;
    entry->tensor = generate(setting.test_case.data_seed, victim.key, victim.dtype, shape);
  }
  return source;
}

Steps FileLoadSteps(const Case& test_case) {
  return {{Op::kPrepareFiles, {{"damage", DamagesFile(test_case) ? kDamage.In(test_case) : ""}}},
          {Op::kLoadDcp, {{"form", "dcp"}, {"extras", Json::object()}}}};
}

Plan PlanRefusal(const Setting& setting) {
  const Case& test_case = setting.test_case;
  Plan plan(setting, BuildSteps(test_case.model, false, setting.control),
            ShardSteps(setting, test_case.route != kOwn, KeepObjectsSteps(setting)),
            DamagedSource(setting));
  plan.expects_refusal = true;
  Append(plan.ranks(), {ObserveStep(kShardedReport, false), PoisonStep(true)});
  if (MayBeLenient(setting)) {
    plan.ranks().push_back(LoadStep(test_case));
    plan.may_refuse = "load";
    plan.note_if_accepted =
        fmt::format("the subject's load accepts {} key; with strict=True that is a finding",
                    kDamage.In(test_case) == "extra" ? "an extra" : "a missing");
    return plan;
  }
  Append(plan.reference(), KeepObjectsSteps(setting));
  plan.reference().push_back(PoisonStep(false));
  Step plain = {
      Op::kLoad,
      {{"route", ReferenceRoute(setting)}, {"strict", test_case.strict}, {"name", kMisfits}}};
  Step load = LoadStep(test_case);
  load.arguments["name"] = kMisfits;
  Append(plan.reference(), DamagesFile(test_case) ? FileLoadSteps(test_case) : Steps{plain});
  Append(plan.ranks(), kVia.IsOn(test_case) ? FileLoadSteps(test_case) : Steps{load});
  plan.AddToBoth({ObserveStep(kLoadedReport, true)});
  plan.checks = {LoadedCheck()};
  if (!kVia.IsOn(test_case))
    plan.checks.emplace_back(Check::Of(kMisfits, "load")).code = Code::kMisfitsMisreported;
  return plan;
}

PropertyOptions RefusalOptions(const Subject& subject, const std::vector<int>& /*worlds*/) {
  const auto through_files = [](const Case& c) { return c.route == "sharded" && c.strict; };
  const bool has_files = Contains(subject.loads, "sharded");
  return RareOptions() +
         PropertyOptions{kVia.When(through_files).Evenly(),
                         has_files ? kDamage : kDamage.Without({"cut_file", "lost_file"}), kEntry};
}

// Strictness is what is checked, so a load whose options were not seen keeps the case's.
bool RefusalControl(const Accusation& failed, Case& control) {
  if (!failed.seen) control.strict = failed.test_case.strict;
  return true;
}

std::optional<std::string> RefusalRule(const Setting& setting) {
  const Case& test_case = setting.test_case;
  const bool files = kVia.IsOn(test_case);
  if (Victim(setting) == nullptr) return "the model has no untied tensor to damage in that way";
  if (DamagesFile(test_case) && !files) return "only a load from files can meet a damaged one";
  if (files && kDamage.In(test_case) == "extra") {
    return "Distributed Checkpoint reads only the keys that it is asked for";
  }
  if (DamagesShape(test_case) && MayBeLenient(setting)) {
    return "the subject's load is held only to agree on every rank; strict=True or strict=False "
           "holds it to one device";
  }
  if (!DamagesShape(test_case)) return std::nullopt;
  if (test_case.route == "sharded" && !files && (UsesFsdp1(test_case) || test_case.shard == kOwn)) {
    return "a sharded dict of FSDP1 cannot be made with a tensor of another shape";
  }
  if ((files || Contains({"full", "broadcast"}, test_case.route)) &&
      setting.subject.HasChangingSpace()) {
    return "set_model_state_dict cuts a full tensor to the model's size before any hook sees it";
  }
  return std::nullopt;
}

}  // namespace

Property RefusalProperty() {
  return {.name = "refusal",
          .needs = "a Python model",
          .builds_on = {"load"},
          .draws_lenient = true,
          .strict_on_request = true,
          .plan = PlanRefusal,
          .options = RefusalOptions,
          .rule = RefusalRule,
          .control = RefusalControl};
}

}  // namespace shardcheck
