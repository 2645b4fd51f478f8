// Writes out a model and its checkpoint with literal sizes.

#include <algorithm>
#include <cmath>

#include "harness/core/base/text.h"
#include "harness/report/repro/scene.h"

namespace shardcheck {
namespace {

// A checkpoint of up to so many keys is listed, and one of so many elements has its very values.
constexpr size_t kKeysListedMax = 8;
constexpr int64_t kElementsListedMax = 16;

std::string SizeArguments(const Shape& shape) {
  return shape.empty() ? "()" : fmt::format("{}", fmt::join(shape, ", "));
}

std::string DTypeArgument(DType dtype) {
  return dtype == DType::kFloat32 ? "" : ", dtype=" + TorchDType(dtype);
}

bool RunsForward(const Scene& scene) {
  return std::ranges::any_of(scene.attempt.plan.stages.back().steps, [](const Step& step) {
    return step.op == Op::kOutputs || step.arguments.value("history", "freeze") != "freeze";
  });
}

// The classes that are not torch's are those of suites/generated_models.py and of a control.
std::string Constructor(const Scene& scene, const std::string& path) {
  const std::string& name = scene.classes.at(path);
  const std::string prefix = path.empty() ? "" : path + ".";
  if (name == "Linear" || name == "Embedding") {
    const Holding& weight = *scene.model.live.Find(prefix + "weight");
    const bool linear = name == "Linear";
    const bool no_bias = linear && scene.model.live.Find(prefix + "bias") == nullptr;
    return fmt::format("nn.{}({}, {}{}{})", name, weight.shape[linear], weight.shape[!linear],
                       no_bias ? ", bias=False" : "", DTypeArgument(weight.dtype));
  }
  if (Contains({"Sequential", "ModuleList", "ModuleDict", "ParameterList"}, name))
    return "nn." + name + "()";
  if (name == "Renaming" || (name == "Block" && RunsForward(scene))) return name + "()";
  if (path.empty() && RunsForward(scene)) return "Model()";
  return scene.model.state.Find(prefix + "_extra_state") != nullptr ? "Versioned()" : "nn.Module()";
}

std::string Assignment(const Scene& scene, const std::string& key, const std::string& value) {
  const auto [parent, name] = SplitKey(key);
  if (key.empty() || IsIdentifier(name)) return scene.ModuleAt(key) + " = " + value;
  if (Contains({"Sequential", "ModuleList", "ParameterList"}, scene.classes.at(parent)))
    return scene.ModuleAt(parent) + ".append(" + value + ")";
  return fmt::format("setattr({}, {}, {})", scene.ModuleAt(parent), Dump(name), value);
}

// Adds the modules, and returns the paths that only repeat another's.
Names AddModules(const Scene& scene, Lines& lines) {
  std::map<uint64_t, std::string> first_paths;
  Names repeats;
  int run = 0;
  std::string last;
  for (const Json& module : scene.model.live.facts().at("modules")) {
    const std::string path = module.at("path");
    const std::string& first = first_paths.try_emplace(module.at("identity"), path).first->second;
    const bool inside_repeat = !path.empty() && Contains(repeats, SplitKey(path).first);
    if (first != path) repeats.push_back(path);
    if (inside_repeat) continue;
    const std::string made = first == path ? Constructor(scene, path) : scene.ModuleAt(first);
    const std::string line = Assignment(scene, path, made);
    run = line == std::exchange(last, line) ? run + 1 : 1;
    if (run == 1) lines.push_back(line);
    if (run > 1) {
      lines.back() = fmt::format("{}.extend({} for _ in range({}))",
                                 scene.ModuleAt(SplitKey(path).first), made, run);
    }
  }
  return repeats;
}

void AddTensors(const Scene& scene, const Names& repeats, Lines& lines) {
  const std::vector<Holding>& holdings = scene.model.live.holdings();
  const std::vector<size_t> ties = scene.model.live.Ties();
  const bool trains = scene.blanks.Has("trains");
  for (size_t i = 0; i < holdings.size(); ++i) {
    const Holding& held = holdings[i];
    const auto [path, name] = SplitKey(held.key);
    if (Contains(repeats, path)) continue;
    const bool tied = ties[i] != i;
    const bool built = Contains({"Linear", "Embedding"}, scene.classes.at(path)) &&
                       Contains({"weight", "bias"}, name);
    const std::string value =
        tied ? scene.TensorAt(holdings[ties[i]].key, {})
             : "torch.ones(" + SizeArguments(held.shape) + DTypeArgument(held.dtype) + ")";
    if (held.role != Role::kParameter) {
      lines.push_back(fmt::format("{}.register_buffer({}, {}{})", scene.ModuleAt(path), Dump(name),
                                  value,
                                  held.role == Role::kTransient ? ", persistent=False" : ""));
    } else if (tied || !built) {
      const bool is_whole_number = Info(held.dtype).family < Family::kFloat;
      const std::string fresh = "nn.Parameter(" + value + (is_whole_number ? ", False)" : ")");
      lines.push_back(Assignment(scene, held.key, tied ? value : fresh));
    }
    if (held.role == Role::kParameter && !held.trainable && !tied && trains)
      lines.push_back(scene.TensorAt(held.key, {}) + ".requires_grad_(False)");
  }
  if (!trains) lines.emplace_back("model.requires_grad_(False)");
}

std::string NestedList(const Tensor& tensor, size_t dim, int64_t& next) {
  if (dim == tensor.shape().size()) {
    const double value = tensor.At(next++).real();
    return tensor.dtype() == DType::kFloat32 ? fmt::format("{:#}", static_cast<float>(value))
                                             : fmt::format("{}", value);
  }
  Names items;
  for (int64_t i = 0; i < tensor.shape()[dim]; ++i)
    items.push_back(NestedList(tensor, dim + 1, next));
  return "[" + Join(items, ", ") + "]";
}

std::string TensorExpression(const Tensor& tensor, bool exact, bool tame, bool wide = false) {
  const Family family = Info(tensor.dtype()).family;
  // A double holds only so many of an integer's digits.
  const double limit = family < Family::kFloat ? 0x1p53 : HUGE_VAL;
  for (int64_t i = 0; exact && i < tensor.size(); ++i)
    exact = std::abs(tensor.At(i).real()) < limit;
  if (int64_t next = 0; exact && family != Family::kComplex && tensor.size() > 0)
    return "torch.tensor(" + NestedList(tensor, 0, next) + DTypeArgument(tensor.dtype()) + ")";
  const std::string values = family < Family::kFloat
                                 ? "torch.randint(2**30, " + Describe(tensor.shape()) + ")"
                                 : "torch.randn(" + SizeArguments(tensor.shape()) + ")";
  const bool casts = tensor.dtype() != DType::kFloat32;
  const std::string drawn =
      values + (tame ? ".div(8)" : "") + (casts ? ".to(" + TorchDType(tensor.dtype()) + ")" : "");
  return wide ? "extreme(" + drawn + ")" : drawn;
}

// Whether a new model's own state has the keys, shapes and dtypes of the checkpoint.
bool HasOwnForm(const Scene& scene) {
  const State& source = scene.attempt.plan.source;
  const Case& test_case = scene.failure.smallest;
  if (scene.blanks.Has("subclass") || scene.blanks.Has("complex") ||
      scene.blanks.Has("extra_state"))
    return false;
  if (scene.blanks.Has("fake")) return test_case.model == test_case.saved;
  return std::ranges::equal(source, scene.model.state.holdings(), [](auto& entry, auto& held) {
    return entry.key == held.key && entry.tensor.shape() == held.shape &&
           entry.tensor.dtype() == held.dtype;
  });
}

}  // namespace

bool IsListedExactly(const State& state) {
  int64_t elements = 0;
  for (const NamedTensor& entry : state) elements += entry.tensor.size();
  return elements <= kElementsListedMax && state.size() <= kKeysListedMax / 2;
}

std::string TensorLiteral(const Tensor& tensor) { return TensorExpression(tensor, true, false); }

void DescribePlainModel(const Scene& scene, Blanks& blanks) {
  Lines& lines = blanks.blocks["tree"];
  const Names repeats = AddModules(scene, lines);
  AddTensors(scene, repeats, lines);
  for (const std::string& key : scene.model.ObjectKeys()) {
    // Extra state is of any type, and the driver knows it only as text.
    const Json kind = scene.failure.smallest.model.params.value("extra_state", Json());
    const bool generated = scene.classes.at(SplitKey(key).first) != "PlainModuleWithExtraState";
    lines.push_back(scene.OwnerOf(key, {}) + ".version = " +
                    (!generated         ? R"({"step": 1})"
                     : kind == "dict"   ? R"({"seen": [1, 2], "name": "x"})"
                     : kind == "tensor" ? R"(torch.ones(2, device="cpu"))"
                     : kind == "number" ? "7"
                                        : "3"));
  }
  std::string forward = "x";
  for (const Json& module : scene.model.live.facts().at("modules")) {
    const std::string path = module.at("path");
    const std::string& name = scene.classes.at(path);
    const bool in_sequence = scene.classes.at(SplitKey(path).first) == "Sequential";
    if (name == "Sequential" || (name == "Block" && !in_sequence))
      forward = "self" + scene.ModuleAt(path).substr(std::strlen("model")) + "(" + forward + ")";
    if (name != "Block" || !RunsForward(scene)) continue;
    if (scene.model.live.Find(path + ".again.weight") != nullptr) blanks.Set("has_again");
    if (!scene.failure.smallest.model.params.contains("dtypes")) continue;
    blanks.Set("several_dtypes");
    const DType dtype = scene.model.live.Find(path + ".up.weight")->dtype;
    lines.push_back(scene.ModuleAt(path) + ".computes_in = " + TorchDType(dtype));
  }
  blanks.values["forward"] = forward;
  blanks.values["root"] = scene.model.state.Find("_extra_state") ? "Versioned" : "nn.Module";
}

Lines WriteCheckpoint(const Scene& scene, Blanks& blanks) {
  const Plan& plan = scene.attempt.plan;
  const bool golden = blanks.Has("golden");
  if (!golden && scene.model.state.holdings().size() > kKeysListedMax && HasOwnForm(scene)) {
    const Steps& steps = plan.stages.back().steps;
    const size_t build = std::ranges::find(steps, Op::kBuild, &Step::op) - steps.begin();
    Blanks built = ProgramOf(scene, plan.stages.size() - 1, build + 1).back().blanks;
    built.Set("meta", built.Has("fake"));
    built.Set("cuda", false);
    built.Set("seeds", false);
    built.blocks["body"] = Prune(Expand("build", built), {"modules"});
    built.values["spread"] = RunsForward(scene) ? "0.125" : "8";
    blanks.Set("random_values");
    return Expand("random_checkpoint", built);
  }
  const bool exact = IsListedExactly(plan.source);
  if (!exact || scene.attempt.wide) blanks.Set("random_values");
  Names items;
  Lines lines = {""};
  for (const auto& [key, tensor, same_as] : plan.source) {
    const bool tame = RunsForward(scene) && Info(tensor.dtype()).family == Family::kFloat;
    if (!same_as.empty()) {
      lines.push_back(fmt::format("checkpoint[{}] = checkpoint[{}]", Dump(key), Dump(same_as)));
    } else {
      items.push_back(Dump(key) + ": " +
                      (golden ? "golden[" + Dump("source/" + key) + "]"
                              : TensorExpression(tensor, exact, tame, scene.attempt.wide)));
    }
  }
  for (const Step& step : plan.stages.back().steps) {
    for (const Json& entry : items.empty() ? step.arguments.value("entries", Json()) : Json()) {
      items.push_back(fmt::format(R"({}: torch.empty({}, dtype=torch.{}, device="meta"))",
                                  Dump(entry.at("key")), PythonLiteral(entry.at("shape")),
                                  entry.at("dtype").get<std::string>()));
    }
  }
  lines[0] = "checkpoint = {" + Join(items, ", ") + "}";
  return lines;
}

}  // namespace shardcheck
