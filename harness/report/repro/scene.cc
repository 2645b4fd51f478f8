#include "harness/report/repro/scene.h"

#include <algorithm>

#include "harness/core/base/embedded.h"
#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/trace/key_names.h"

namespace shardcheck {
namespace {

// A proved deadlock never ends, so its script need not be as patient as others.
constexpr int kHangSeconds = 10;
constexpr int kPatienceSeconds = 300;

// The reports that ranks made of their live model.
std::vector<const Report*> LiveReports(const Attempt& attempt) {
  std::vector<const Report*> reports;
  for (size_t stage = 1; stage < attempt.stages.size(); ++stage) {
    for (const RankRecord& record : attempt.stages[stage].ranks) {
      for (const auto& [name, report] : record.reports) {
        if (report.facts().contains("stacks")) reports.push_back(&report);
      }
    }
  }
  return reports;
}

// Whether the built-in recipes give what the subject's own shard function gave.
bool FollowsRecipes(const Attempt& attempt) {
  const std::vector<const Report*> reports = LiveReports(attempt);
  if (reports.empty() || attempt.model->has_shared_module) return false;
  bool fsdp2 = false;
  for (const Stack& stack : DecodeStacks(reports[0]->facts().at("stacks"))) {
    if (Contains(stack.recipes, kOwn)) return false;
    fsdp2 |= Contains(stack.recipes, "fsdp2");
  }
  return std::ranges::all_of(reports[0]->holdings(), [&](const Holding& holding) {
    const auto* on_mesh = std::get_if<OnMesh>(&holding.layout);
    if (!fsdp2 || holding.role != Role::kParameter) return on_mesh == nullptr;
    return on_mesh != nullptr && on_mesh->placements == std::vector<Placement>{Shard{}};
  });
}

const Attempt& AttemptToRepeat(const ReproContext& context, const Failure& failure) {
  // A script cannot spell a control's forward pass, a dataclass of the user's, or what earlier
  // cases of the subject's left behind.
  const bool stands_in = failure.control != nullptr && !HistoryRunsForward(failure.smallest) &&
                         failure.smallest.after.empty() &&
                         !failure.control->model->state.facts().value("dataclass", false) &&
                         !HoldsGeneratedModels(context.subject_file) &&
                         (failure.smallest.shard != kOwn || FollowsRecipes(*failure.control));
  return stands_in ? *failure.control : failure.attempt;
}

// Sets a flag for each recipe that the plan names or that the ranks reported.
void NoteRecipes(Scene& scene) {
  Blanks& blanks = scene.blanks;
  Names recipes;
  const auto note = [&](const Json& stacks) {
    for (const Stack& stack : stacks.is_null() ? Stacks() : DecodeStacks(stacks))
      recipes += stack.recipes;
  };
  for (const Stage& stage : scene.attempt.plan.stages) {
    for (const Step& step : stage.steps) {
      note(step.arguments.value("stacks", Json()));
      if (step.arguments.value("keep_gradients", false)) blanks.Set("keeps_gradients");
    }
  }
  const auto count_family = [&](std::string_view family) {
    return std::ranges::count(recipes, family, [](const std::string& r) { return FamilyOf(r); });
  };
  blanks.Set("nested", count_family("dtensor") > 1 || std::ranges::count(recipes, "fsdp2_tp") > 1);
  bool flat = false;
  for (const Report* report : LiveReports(scene.attempt)) {
    if (report->facts().value("replaced", false)) blanks.Set("replaces");
    note(scene.seen_stacks = report->facts().at("stacks"));
    for (const Holding& held : report->holdings()) {
      flat |= std::holds_alternative<FlatRun>(held.layout);
      if (!held.stored_as.empty()) blanks.Set("traced");
    }
  }
  const auto any_of = [&](const Names& some) {
    return std::ranges::find_first_of(recipes, some) != recipes.end();
  };
  blanks.Set("fsdp1", count_family("fsdp1") > 0);
  blanks.Set("flattens", any_of({"fsdp1"}));
  blanks.Set("orig_params", any_of({"fsdp1_orig_params", "fsdp1_hybrid"}));
  blanks.Set("ddp", any_of({"ddp"}));
  blanks.Set("compile", any_of({"compile"}));
  blanks.Set("wrapped", blanks.Has("fsdp1") || any_of({"ddp", "compile", "checkpoint", "own"}));
  blanks.Set("elsewhere", flat && !blanks.Has("fsdp1") && blanks.Has("subject"));
  const Spread& spread = scene.attempt.spread;
  blanks.Set("empty_shard", spread.empty_shard);
  blanks.Set("strided_shards", spread.strided || any_of({"fsdp2_tp", "expert_fsdp2"}));
  blanks.Set("experts", any_of({"expert", "expert_fsdp2"}));
  blanks.Set("lone_strided", spread.lone_strided);
  blanks.Set("partial", spread.partial || any_of({"dtensor_partial"}));
  const bool by_hand = blanks.Has("strided_shards") || blanks.Has("partial");
  blanks.values["distribute"] = by_hand ? "distribute" : "distribute_tensor";
}

void NoteModel(Scene& scene) {
  const Inventory& model = scene.model;
  Blanks& blanks = scene.blanks;
  for (const Json& module : model.live.facts().at("modules"))
    scene.classes[module.at("path")] = module.value("class", "");
  for (const Holding& holding : model.live.holdings()) {
    if (holding.role == Role::kTransient) blanks.Set("transient");
    if (Info(holding.dtype).family == Family::kComplex) blanks.Set("complex");
  }
  blanks.Set("ties", model.has_ties);
  blanks.Set("subclass", model.HasSubclass());
  blanks.Set("renames_keys", model.RenamesKeys());
  blanks.Set("extra_state", !model.ObjectKeys().empty());
  blanks.Set("frozen", !model.FrozenKeys().empty());
  blanks.Set("trains", !model.TrainedKeys().empty());
  blanks.Set("large", model.IsLarge());
}

}  // namespace

Blanks BackendBlanks(const ReproContext& context) {
  const bool fake = context.ranks == "fake";
  Blanks blanks;
  blanks.Set("fake", fake);
  blanks.Set("cuda", !fake && context.device == "cuda");
  blanks.values = {
      {"backend", Dump(blanks.Has("cuda") ? "cpu:gloo,cuda:" + context.ranks : "gloo")},
      {"device", Dump(fake ? "meta" : context.device)},
      {"mesh_device", Dump(fake ? "cpu" : context.device)},
      {"poison", std::to_string(kRankPoison)},
      {"hash_seeds", std::to_string(kHashSeeds)},
      {"hang_seconds", std::to_string(kHangSeconds)},
      {"seconds", std::to_string(kPatienceSeconds)},
      {"result", ""}};
  return blanks;
}

Scene::Scene(const ReproContext& context, const Failure& failure)
    : failure(failure),
      attempt(AttemptToRepeat(context, failure)),
      finding(attempt.verdict.finding),
      model(*attempt.model) {
  blanks = BackendBlanks(context);
  blanks.Set("subject",
             &attempt == &failure.attempt && !HoldsGeneratedModels(context.subject_file));
  blanks.Set("wide", attempt.wide);
  blanks.Set("resizes", failure.smallest.model.params != failure.smallest.saved.params);
  blanks.Set("golden", failure.golden != nullptr && blanks.Has("subject"));
  blanks.blocks = {{"snapshot", {}}, {"watch", {}}, {"recipes", {}}};
  NoteModel(*this);
  NoteRecipes(*this);
}

std::string Scene::ModuleAt(const std::string& path) const {
  if (path.empty()) return "model";
  const auto [parent, name] = SplitKey(path);
  if (IsIdentifier(name)) return ModuleAt(parent) + "." + name;
  const bool indexed = classes.contains(parent) &&
                       Contains({"Sequential", "ModuleList"}, classes.at(parent)) &&
                       name.find_first_not_of("0123456789") == std::string::npos;
  return ModuleAt(parent) + (indexed ? "[" + name + "]" : "._modules[" + Dump(name) + "]");
}

std::string Scene::OwnerOf(const std::string& key, const Blanks& at_step) const {
  const std::string path = SplitKey(key).first;
  const bool wrapped = at_step.Has("sharded") && blanks.Has("wrapped");
  // The subject's shard may have put other containers in.
  if (!wrapped && at_step.Has("sharded") && blanks.Has("traced"))
    return "model.get_submodule(" + Dump(path) + ")";
  return wrapped ? "modules[" + Dump(path) + "]" : ModuleAt(path);
}

std::string Scene::TensorAt(const std::string& key, const Blanks& at_step) const {
  const std::string owner = OwnerOf(key, at_step);
  const std::string name = SplitKey(key).second;
  return IsIdentifier(name) ? owner + "." + name
                            : fmt::format("getattr({}, {})", owner, Dump(name));
}

std::pair<std::string, std::string> SplitKey(const std::string& key) {
  return {OwnerOfKey(key), LastSegment(key)};
}

std::string TorchDType(DType dtype) { return fmt::format("torch.{}", Info(dtype).name); }

}  // namespace shardcheck
