// Turns a finding's first detail into the one assertion of a script, from witness.py.in.

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/report/repro/scene.h"

namespace shardcheck {
namespace {

// A longer object is spelled with a digest after so many bytes.
constexpr size_t kSpelledBytesMax = 360;

// How a script reads one key of a step's report.
struct Access {
  Lines setup;
  // The dict that has the entry, and the entry's key in it. Empty if there is none.
  std::string holder;
  std::string item;
  std::string value;
};

// The keys of optimizers' reports are "state.PARAMETER.NAME" and "param_groups.INDEX.NAME".
void NameOptimizerEntry(const Scene& scene, const std::string& key, Blanks& blanks,
                        Access& access) {
  const auto [owner, name] = SplitKey(key);
  const std::string middle = owner.substr(owner.find('.') + 1);
  blanks.Set("of_group", key.starts_with("param_groups."));
  blanks.Set("flattened", !blanks.Has("groups") && blanks.Has("route"));
  blanks.values["group"] = PythonLiteral(std::atoi(middle.c_str()));
  blanks.values["parameter_key"] = Dump(middle);
  blanks.values["parameter"] = scene.TensorAt(middle, blanks);
  access.item = Dump(
      blanks.Has("flattened") && blanks.Has("name") && !blanks.Has("route=plain") ? key : name);
  if (blanks.Has("flattens") && blanks.Has("sharded") && !blanks.Has("of_group") &&
      !blanks.Has("route")) {
    access.setup = {fmt::format("flat, slot = flat_slot(model, {}, {})",
                                scene.OwnerOf(middle, blanks), Dump(SplitKey(middle).second))};
    blanks.values["parameter"] = "flat";
  }
}

std::string SettingExpression(const std::string& key) {
  if (key == "the default device") return "torch.empty(0).device";
  // The other names are a rank's own list of expressions.
  return key;
}

Access AccessOf(const Scene& scene, const Program& program, size_t at, const std::string& report,
                const std::string& key) {
  const Step& step = program[at].step;
  Blanks blanks = program[at].blanks;
  Access access = {.item = Dump(key)};
  const std::string name(Name(step.op));
  blanks.values["owner"] = scene.OwnerOf(key, blanks);
  blanks.Set("respells",
             blanks.Has("route=state_dict") && (blanks.Has("ddp") || blanks.Has("compile")));
  if (step.op == Op::kObserveModes) blanks.Set(FileName(key));
  if (HasSection("entry:" + name)) return {.value = Expand("entry:" + name, blanks).front()};
  if (step.op == Op::kObserveSettings) {
    constexpr std::string_view kVariable = "os.environ['";
    if (!key.starts_with(kVariable)) return {.value = SettingExpression(key)};
    access.item = Dump(key.substr(kVariable.size(), key.size() - kVariable.size() - 2));
  } else if (step.op == Op::kNameOptimizer) {
    blanks.Set("of_group", report == kOptimizerGroupKeys);
  } else if (name.ends_with("optimizer")) {
    NameOptimizerEntry(scene, key, blanks, access);
  } else if (step.op == Op::kObserveValues) {
    const Op writer = program[at - 1].step.op;
    blanks.Set("writes_own", writer == Op::kSaveOwnFiles);
    blanks.Set("writes_file", writer == Op::kSaveFile);
    if (writer == Op::kSaveDcp) access.item = Dump("model." + key);
    access.setup = {"dist.barrier()"};
  }
  // One device saves a submodule's keys under their full names.
  const Json renamed = step.op == Op::kSave ? step.arguments.value("keys", Json()) : Json();
  for (const auto& [full, kept] : renamed.items())
    access.item = kept == key ? Dump(full) : access.item;
  access.holder = Expand("in:" + name, blanks).front();
  access.value = access.holder + "[" + access.item + "]";
  if (step.op == Op::kObserve) {
    // "weight/scale" is an inner tensor of a subclass.
    const size_t slash = blanks.Has("subclass") ? key.rfind('/') : std::string::npos;
    access.item = Dump(SplitKey(key).second);
    access.value = scene.TensorAt(key.substr(0, slash), blanks);
    if (slash != std::string::npos)
      access.value =
          fmt::format("getattr(local({}), {})", access.value, Dump(key.substr(slash + 1)));
    if (blanks.Has("elsewhere")) access.value = "holdings(model, modules)[" + Dump(key) + "].local";
  } else if (blanks.Has("writes_own")) {
    access.setup.push_back("found = " + access.holder);
    access.value = fmt::format(R"(next(found[key] for key in found if f".{{key}}".endswith({})))",
                               Dump("." + key));
  } else if (blanks.Has("of_group") && key.ends_with(".params")) {
    access.value = "sorted(" + access.value + ")";
  }
  return access;
}

// "[2:4, :]": the part of the whole that `held` should hold.
std::string Slices(const Region& region, const Shape& shape) {
  Names slices;
  for (size_t dim = 0; dim < region.indices.size(); ++dim) {
    const Indices& indices = region.indices[dim];
    const int64_t start = indices.empty() ? 0 : indices[0];
    const bool all = indices.size() == region.whole[dim];
    slices.push_back(all ? ":" : fmt::format("{}:{}", start, start + indices.size()));
  }
  while (!slices.empty() && slices.back() == ":") slices.pop_back();
  return (region.whole == shape ? "" : ".flatten()") +
         (slices.empty() ? "" : "[" + Join(slices, ", ") + "]");
}

// Writes the assertion about a report.
class EntryWitness {
 public:
  explicit EntryWitness(const Scene& scene) : scene_(scene), plan_(scene.attempt.plan) {
    if (scene.attempt.failed_check) {
      check_ = plan_.checks[*scene.attempt.failed_check];
    } else {  // One device departs from a golden.
      check_.actual = {FindProperty(scene.failure.smallest.property).result, kReferenceStage};
    }
    const auto [stage, step] = plan_.Locate(check_.actual);
    const int rank = scene.finding.ranks.empty() ? 0 : scene.finding.ranks[0];
    witness_ = {stage, rank, ProgramOf(scene, stage, step + 1)};
    blanks_ = witness_.program.back().blanks;
  }

  Witness Write() && {
    std::visit([this](const auto& detail) { Assert(detail); }, scene_.finding.details.at(0));
    Statement& last = witness_.program.back();
    if (last.step.op == Op::kLoad && !last.blanks.Has("watch"))
      last.blanks.values["result"] = "result = ";
    const bool by_all = collective_ || check_.form == Check::Form::kFiles;
    Lines lines = read_;
    // A file that cannot be read is itself the fault.
    const Lines mark = Expand("mark", blanks_);
    lines.insert(scene_.finding.code == Code::kFilesDamaged ? lines.begin() : lines.end(), mark[0]);
    if (!section_.empty()) lines += Expand(section_, blanks_);
    const bool singled_out = blanks_.Has("peers") && !by_all;
    last.after += singled_out ? Under(fmt::format("if rank == {}:", witness_.rank), lines) : lines;
    return std::move(witness_);
  }

 private:
  const Holding* Held(const Side& side, int rank, const std::string& key) const {
    const Report* report =
        scene_.attempt.stages[plan_.Locate(side).first].ranks.at(rank).Find(side.report);
    return report != nullptr ? report->Find(key) : nullptr;
  }

  Access At(size_t step, const std::string& key) const {
    return AccessOf(scene_, witness_.program, step, check_.actual.report, key);
  }

  // Statements that bind `name` to `prefix`(entry). FSDP1 shows its parameters only when summoned.
  Lines Bind(const std::string& name, size_t step, const std::string& key,
             const std::string& form = "{}") {
    const Holding* held = Held(check_.actual, witness_.rank, key);
    Access access = At(step, !stored_as_.empty()                           ? stored_as_
                             : held != nullptr && !held->stored_as.empty() ? held->stored_as
                                                                           : key);
    const bool flat = held != nullptr && std::holds_alternative<FlatRun>(held->layout);
    const bool summons =
        flat && blanks_.Has("summons") && witness_.program[step].step.op == Op::kObserve;
    if (flat && !access.setup.empty()) access.value += "[slot]";
    const std::string line =
        name + " = " + fmt::format(fmt::runtime(form), access.value + (summons ? ".clone()" : ""));
    collective_ |= summons;
    return access.setup +=
           summons ? Under("with FSDP.summon_full_params(model, writeback=False):", {line})
                   : Lines{line};
  }

  void Read(int rank, const std::string& key, std::string_view section) {
    witness_.rank = std::max(rank, 0);
    section_ = section;
    read_ = Bind("actual", witness_.program.size() - 1, key);
  }

  // Binds `before` at the step that makes the earlier report.
  void Remember(const std::string& report, const std::string& key, const std::string& form) {
    const size_t step = plan_.Locate({report, check_.actual.stage}).second;
    Statement& statement = witness_.program.at(step);
    Lines lines = Bind("before", step, key, form);
    if (blanks_.Has("peers") && !collective_)
      lines = Under(fmt::format("if rank == {}:", witness_.rank), lines);
    (statement.blanks.Has("watch") ? statement.blanks.blocks["snapshot"] : statement.after) = lines;
  }

  void Assert(const WrongKeys& wrong) {
    const std::string& key = wrong.missing.empty() ? wrong.unexpected.at(0) : wrong.missing[0];
    witness_.rank = std::max(wrong.rank, 0);
    const Access access = At(witness_.program.size() - 1, key);
    read_ = access.setup;
    read_.push_back("actual = list(" + access.holder + ")");
    blanks_.values["item"] = access.item;
    section_ = Name(wrong.missing.empty() ? Code::kKeyUnexpected : Code::kKeyMissing);
  }

  void Assert(const WrongTie& wrong) {
    witness_.rank = std::max(wrong.rank, 0);
    const size_t last = witness_.program.size() - 1;
    read_ = {fmt::format("actual, other = {}, {}", At(last, wrong.key).value,
                         At(last, wrong.other).value)};
    section_ = Name(wrong.should_be_tied ? Code::kTieBroken : Code::kTieInvented);
  }

  void ExpectLocalShape(const Shape& shape) {
    section_ = Name(Code::kWrongLocalShape);
    blanks_.values["shape"] = Describe(shape);
    blanks_.Set("empty", ElementCount(shape) == 0);
  }

  void Assert(const WrongHolding& wrong) {
    const Holding& want = wrong.expected;
    Read(wrong.rank, want.key, Name(wrong.code));
    blanks_.values["shape"] = Describe(want.shape);
    blanks_.values["torch_dtype"] = TorchDType(want.dtype);
    blanks_.values["subclass"] = Dump(want.subclass);
    blanks_.values["text"] = Dump(want.text.substr(0, kSpelledBytesMax));
    blanks_.values["owner"] = scene_.OwnerOf(want.key, blanks_);
    blanks_.values["item"] = Dump(SplitKey(want.key).second);
    blanks_.Set("wants_parameter", want.role == Role::kParameter);
    blanks_.Set("wants_buffer", want.role == Role::kBuffer);
    blanks_.Set("wants_subclass", !want.subclass.empty());
    blanks_.Set("nested_object", want.text.find_first_of("[{(") != std::string::npos ||
                                     want.text.size() > kSpelledBytesMax);
    if (wrong.code == Code::kLayoutChanged) Remember(check_.before, want.key, "layout({})");
    if (wrong.code == Code::kShardResized || wrong.code == Code::kWrongLocalShape)
      ExpectLocalShape(want.local_shape);
    if (witness_.program.back().step.op != Op::kObserveExtraState) return;
    Statement& watch =
        *std::ranges::find(witness_.program, Op::kPrepareWatch, [](auto& s) { return s.step.op; });
    const std::string setter = scene_.OwnerOf(want.key, watch.blanks) + ".set_extra_state";
    watch.blanks.blocks["watch"] = {fmt::format("restore = {0} = mock.Mock(wraps={0})", setter)};
  }

  void Assert(const WrongValues& wrong) {
    blanks_.values["rtol"] = fmt::format("{:g}", wrong.tolerance.rtol);
    blanks_.values["atol"] = fmt::format("{:g}", wrong.tolerance.atol);
    const int rank = wrong.ranks.at(0);
    const Holding* held = Held(check_.actual, std::max(rank, 0), wrong.key);
    const auto* scattered = held != nullptr ? std::get_if<Scattered>(&held->layout) : nullptr;
    int64_t position = wrong.local_index;
    for (size_t i = 0; scattered != nullptr && stored_as_.empty(); ++i) {
      const auto& [key, stored] = scattered->stored.at(i);
      if (position < stored.size()) stored_as_ = key;
      position = position < stored.size() ? stored[position] : position - stored.size();
    }
    const std::string expected = Expected(wrong.key);
    CompareValues(rank, wrong.key, expected);
    if (scattered == nullptr) return;
    blanks_.values["actual"] = fmt::format("local(actual).flatten()[{}]", position);
    blanks_.values["expected"] =
        fmt::format("{}.flatten()[{}]", expected, scattered->positions[wrong.local_index]);
  }

  void Assert(const BadShards& bad) {
    const Holding* held = Held(check_.actual, witness_.rank, bad.key);
    if (held != nullptr) {
      Read(witness_.rank, bad.key, "");
      const std::optional<Region> region =
          OwnedRegion(held->layout, held->shape, held->local_shape);
      ExpectLocalShape(region ? region->LocalShape() : held->shape);
    } else if (bad.key.empty()) {
      const Access access = At(witness_.program.size() - 1, "");
      (read_ = access.setup).push_back(access.holder);
    } else {
      Assert(WrongValues{.key = bad.key, .ranks = {0}});
    }
  }

  void Assert(const Changed& change) {
    if (!change.was || !change.now) {
      WrongKeys keys = {change.rank};
      (change.was ? keys.missing : keys.unexpected) = {change.key};
      return Assert(keys);
    }
    Read(change.rank, change.key, "changed");
    const bool values = change.local_index >= 0;
    Remember(check_.expected.report, change.key, values ? "local({}).clone()" : "repr({})");
    if (check_.as_given)
      witness_.program.back().blanks.blocks["snapshot"] += std::exchange(read_, {});
    if (!values) return;
    section_ = Name(Code::kWrongValues);
    blanks_.values.insert({{"actual", "local(actual)"},
                           {"expected", "before"},
                           {"rtol", "0"},
                           {"atol", "0"},
                           {"lax", ""}});
  }

  // The other details are of findings that no report shows.
  void Assert(const auto& /*detail*/) { SHARDCHECK_ASSERT(false); }

  // What one device has under `key`. It is run only if that is not the checkpoint's tensor.
  std::string Expected(const std::string& key) {
    const Property& property = FindProperty(scene_.failure.smallest.property);
    if (blanks_.Has("golden") &&
        (!scene_.attempt.failed_check || check_.expected.report == property.result))
      return "golden[" + Dump("expected/" + key) + "]";
    const Holding* want = Held(check_.expected, 0, key);
    if (want != nullptr && !want->stored_as.empty()) return "torch.zeros_like(local(actual))";
    for (const NamedTensor& entry : plan_.source) {
      if (want != nullptr && entry.key == key && want->subclass.empty() &&
          want->local == entry.tensor)
        return "checkpoint[" + Dump(key) + "]";
    }
    const auto [stage, step] = plan_.Locate(check_.expected);
    // No fix changes what an optimizer holds on one device.
    const bool of_optimizer = Name(plan_.stages[stage].steps[step].op).ends_with("optimizer");
    if (of_optimizer && want != nullptr && want->local &&
        (IsListedExactly(plan_.source) || want->shape.empty()))
      return TensorLiteral(want->local.value());
    Program program = ProgramOf(scene_, stage, step + 1);
    const Access access =
        AccessOf(scene_, program, program.size() - 1, check_.expected.report, key);
    program.back().after = {fmt::format(
        fmt::runtime(blanks_.Has("subclass") ? "return dense({})" : "return {}.detach()"),
        access.value)};
    witness_.reference = Under("def on_one_device(folder):", WriteProgram(scene_, program));
    return "expected";
  }

  void CompareValues(int rank, const std::string& key, std::string expected) {
    Read(rank, key, Name(Code::kWrongValues));
    const Holding* held = Held(check_.actual, witness_.rank, key);
    const auto* on_mesh = held != nullptr ? std::get_if<OnMesh>(&held->layout) : nullptr;
    const auto is_sum = [](const Placement& one) { return std::holds_alternative<Partial>(one); };
    std::string actual = check_.whole || held == nullptr ? "actual" : "local(actual)";
    if (on_mesh != nullptr && std::ranges::any_of(on_mesh->placements, is_sum)) {
      collective_ = true;
      actual = "actual.full_tensor()";
    } else if (on_mesh != nullptr && (on_mesh->mesh.size() > 1 || blanks_.Has("strided_shards"))) {
      // Releases differ in the placements that they give on several axes.
      expected = "part(" + expected + ", actual.device_mesh, actual.placements)";
    } else if (held != nullptr && !collective_) {
      expected +=
          Slices(OwnedRegion(held->layout, held->shape, held->local_shape).value(), held->shape);
    }
    blanks_.values["actual"] = blanks_.Has("subclass") ? "dense(" + actual + ")" : actual;
    blanks_.values["expected"] = expected;
    // Files may hold master weights, and FSDP1's mixed precision rounds buffers. A rank may widen a
    // non-persistent one.
    const Holding* want = scene_.attempt.failed_check ? Held(check_.expected, 0, key) : held;
    const bool casts = held == nullptr || want == nullptr || held->dtype != want->dtype ||
                       held->role == Role::kTransient;
    blanks_.values["lax"] = std::string(casts ? ", check_dtype=False" : "") +
                            (blanks_.Has("cuda") ? ", check_device=False" : "");
  }

  const Scene& scene_;
  const Plan& plan_;
  Check check_;
  Witness witness_;
  Blanks blanks_;
  // The statements that read the entry, and the section that asserts.
  Lines read_;
  std::string section_;
  // The rank's own key for the wrong element of a tensor that it holds in several of its own.
  std::string stored_as_;
  // Whether every rank must take part in reading it.
  bool collective_ = false;
};

Witness EndingWitness(const Scene& scene) {
  const Finding& finding = scene.finding;
  const size_t stage = scene.attempt.stages.size() - 1;
  Witness witness = {stage, finding.ranks.empty() ? 0 : finding.ranks[0],
                     ProgramOf(scene, stage, StepAtFault(scene) + 1)};
  Statement& last = witness.program.back();
  Blanks blanks = last.blanks;
  blanks.blocks["step"] = WriteStep(scene, last);
  // A step that only reports has no statement of its own.
  if (blanks.blocks["step"].empty()) blanks.blocks["step"] = {"list(model.parameters())"};
  blanks.Set("hangs", finding.kind() == Kind::kHang);
  blanks.Set("may_refuse", !scene.attempt.plan.may_refuse.empty());
  blanks.values["error_type"] = Dump(finding.error_type);
  blanks.values["witness"] = std::to_string(witness.rank);
  if (const auto* over = std::get_if<OverBudget>(&finding.details[0]))
    blanks.values["budget"] = std::to_string(over->used.budget.value_or(0));
  const bool refusal = std::holds_alternative<Refusal>(finding.details[0]);
  last.after = Expand(Name(refusal ? Code::kAccepted : finding.code), blanks);
  last.blanks.Set("is_witness");
  return witness;
}

}  // namespace

size_t StepAtFault(const Scene& scene) {
  const Evidence& evidence = scene.attempt.stages.back();
  const Plan& plan = scene.attempt.plan;
  const Steps& steps = plan.stages[scene.attempt.stages.size() - 1].steps;
  const Finding& finding = scene.finding;
  if (const auto* where = std::get_if<Whereabouts>(&finding.details.at(0))) {
    const auto waits = std::ranges::find(evidence.ranks, Ending::kRunning, &RankRecord::ending);
    const bool hangs = finding.code == Code::kDeadlock;
    return (hangs ? *waits : evidence.ranks.at(std::max(where->ranks.at(0), 0))).steps_begun - 1;
  }
  const std::string& label = finding.step == kSingleDeviceStep ? plan.refusable : finding.step;
  const auto last = std::find_if(steps.rbegin(), steps.rend(),
                                 [&](const Step& step) { return Label(step) == label; });
  return steps.rend() - last - 1;
}

Witness WitnessOf(const Scene& scene) {
  const Detail& detail = scene.finding.details.at(0);
  const bool of_ending = std::holds_alternative<Whereabouts>(detail) ||
                         std::holds_alternative<Refusal>(detail) ||
                         std::holds_alternative<OverBudget>(detail);
  return of_ending ? EndingWitness(scene) : EntryWitness(scene).Write();
}

}  // namespace shardcheck
