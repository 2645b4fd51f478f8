// Turns a plan's steps into the blanks of their sections in steps.py.in.

#include <algorithm>

#include "harness/core/base/text.h"
#include "harness/report/repro/scene.h"

namespace shardcheck {
namespace {

std::string KeywordArgument(const std::string& name, const std::string& value) {
  return IsIdentifier(name) ? name + "=" + value : "**{" + Dump(name) + ": " + value + "}";
}

std::string StateDictOptions(const Scene& scene, const Json& arguments, const Blanks& blanks) {
  const std::string route = arguments.value("route", "");
  Json flags = Json::object();
  if (IsFullRoute(route)) flags["full_state_dict"] = true;
  if (route == "broadcast") flags["broadcast_from_rank0"] = true;
  if (route == "rank0") flags["cpu_offload"] = true;
  if (!arguments.value("strict", true)) flags["strict"] = false;
  flags.update(arguments.value("flags", Json::object()));
  Names options;
  std::string only;
  for (const auto& [name, value] : flags.items()) {
    if (name != "submodule") {
      options.push_back(name + "=" + PythonLiteral(value));
    } else {
      only = fmt::format(", submodules={{{}._modules[{}]}}", scene.OwnerOf(value, blanks),
                         Dump(SplitKey(value).second));
    }
  }
  return options.empty() ? only : only + ", options=StateDictOptions(" + Join(options, ", ") + ")";
}

// Groups are runs of the trained parameters, which wrappers keep in order.
std::string OptimizerCall(const Scene& scene, const Json& arguments) {
  const Names trained = scene.model.TrainedKeys();
  Names groups;
  std::string only;
  for (const Json& group : arguments.at("groups")) {
    const Json& keys = group.at("params");
    only = keys.empty()                    ? "[]"
           : keys.size() > trained.size()  ? "trained + frozen"
           : keys.size() == trained.size() ? "trained"
           : keys[0] == trained[0]         ? fmt::format("trained[:{}]", keys.size())
                                           : fmt::format("trained[-{}:]", keys.size());
    groups.push_back(fmt::format(R"({{"params": {}, "lr": {}}})", only, Dump(group.at("lr"))));
  }
  Names words = {groups.size() == 1 ? only : "[" + Join(groups, ", ") + "]"};
  for (const auto& [name, value] : arguments.at("settings").items())
    words.push_back(name + "=" + PythonLiteral(value));
  return fmt::format("{}({}, foreach=False)", arguments.at("kind").get<std::string>(),
                     Join(words, ", "));
}

Lines Recipes(const Scene& scene, const Json& stacks, Blanks blanks) {
  Lines lines;
  Names late;
  for (auto [path, recipes] : DecodeStacks(stacks)) {
    blanks.values["module"] = scene.ModuleAt(path);
    blanks.Set("container", path.empty() && scene.model.root_is_container);
    if (blanks.Has("checkpoint_last") && !path.empty() && recipes.at(0) == "checkpoint") {
      late.push_back(blanks.values["module"]);
      recipes.erase(recipes.begin());
    }
    for (const std::string& recipe : recipes) lines += Expand(recipe, blanks);
  }
  if (late.empty()) return lines;
  lines.insert(lines.begin(), "late = [" + Join(late, ", ") + "]");
  lines.emplace_back(
      "apply_activation_checkpointing(model, check_fn=lambda module: module in late)");
  return lines;
}

Json Blanked(Json value) {
  if (value.is_primitive()) return value.type();
  for (Json& item : value) item = Blanked(item);
  return value;
}

// Adds what one step's own arguments say.
Blanks WithArguments(const Scene& scene, const Json& arguments, Blanks blanks) {
  for (const auto& [name, value] : arguments.items()) {
    const bool is_blank = value == false || value == "" || value == Json::object();
    blanks.Set(name, !value.is_null() && !is_blank);
    if (value.is_string()) blanks.Set(name + "=" + value.get<std::string>());
    blanks.values[name] = PythonLiteral(value);
  }
  auto& values = blanks.values;
  values["options"] = StateDictOptions(scene, arguments, blanks);
  values["lenient"] = arguments.value("strict", true) ? "" : ", strict=False";
  values["state_type"] = blanks.Has("fsdp1_type=local") ? "LOCAL_STATE_DICT" : "SHARDED_STATE_DICT";
  values["blank_extras"] = PythonLiteral(Blanked(arguments.value("extras", Json())));
  if (blanks.Has("dtype")) values["torch_dtype"] = "torch." + arguments["dtype"].get<std::string>();
  if (blanks.Has("kind")) values["optimizer"] = OptimizerCall(scene, arguments);
  if (blanks.Has("key")) values["frozen"] = scene.TensorAt(arguments["key"], blanks);
  if (blanks.Has("stacks")) blanks.blocks["recipes"] = Recipes(scene, arguments["stacks"], blanks);
  return blanks;
}

// Notes what `step` leaves for itself and for the steps after it.
void Advance(const Scene& scene, const Step& step, Blanks& blanks) {
  const Json& arguments = step.arguments;
  if (step.op == Op::kBuild) {
    const Names words = BuildArguments(scene.model, arguments.at("params"));
    blanks.values["build"] =
        blanks.Has("subject") ? "subject.build(" + Join(words, ", ") + ")" : "build()";
    const bool casts = blanks.Has("subject") && !arguments.at("dtype").is_null() &&
                       !blanks.Has("subclass") && !blanks.Has("complex");
    blanks.values["cast"] = casts ? ".to(torch." + arguments["dtype"].get<std::string>() + ")" : "";
    blanks.values["more_params"] = words.empty() ? "" : ", " + Join(words, ", ");
    blanks.values["width"] = Dump(arguments["params"].value("width", Json()));
    blanks.Set("on_meta", arguments.at("meta") == true && !blanks.Has("fake"));
    for (const char* flag : {"sharded", "optimizer", "summons", "elsewhere"})
      blanks.Set(flag, false);
  } else if (step.op == Op::kShard) {
    blanks.Set("sharded");
    blanks.Set("summons", blanks.Has("fsdp1"));
    blanks.Set("elsewhere", scene.blanks.Has("elsewhere"));
  } else if (step.op == Op::kKeepObjects && !arguments.at("keys").empty()) {
    blanks.values["source"] = "{**checkpoint, **objects}";
  } else if (step.op == Op::kPrepareOptimizer) {
    blanks.Set("optimizer");
    blanks.Set("schedules", arguments.at("scheduler"));
  }
}

Blanks StageBlanks(const Scene& scene, size_t position) {
  const Stage& stage = scene.attempt.plan.stages[position];
  Blanks blanks = scene.blanks;
  const int world = std::max(stage.world, 1);
  // As in meshes.py: the inner axis has the largest size up to 8 that leaves two rows.
  int across = world;
  for (int size = 2; size <= 8 && size < world; ++size) across = world % size == 0 ? size : across;
  blanks.values["stage"] = FileName(stage.name);
  blanks.values["world"] = std::to_string(world);
  blanks.values["grid"] = fmt::format("({}, {})", world / across, across);
  blanks.values["rank"] = stage.world == kSingleDevice ? "0" : "rank";
  blanks.values["source"] = "checkpoint";
  blanks.Set("group", stage.world != kSingleDevice);
  blanks.Set("peers", world > 1 && !blanks.Has("fake"));
  // A new model does not hold the checkpoint's values, so most scripts need no poison.
  const bool runs = std::ranges::find(stage.steps, Op::kOutputs, &Step::op) != stage.steps.end();
  blanks.Set("poisons", position > 0 && (runs || scene.finding.code == Code::kNeverLoaded));
  blanks.Set("runs", runs);
  blanks.Set("seeds", runs || scene.finding.code == Code::kWrongValues);
  return blanks;
}

// A fix may give the subject a hook of its own, or take one away. So the step at fault is written
// both ways.
Lines EitherWay(const Scene& scene, const Statement& statement) {
  const Op op = statement.step.op;
  const bool own =
      statement.blanks.Has("route=own") || (op == Op::kShard && !statement.blanks.Has("stacks"));
  Blanks other = statement.blanks;
  std::erase_if(other.flags, [](const std::string& flag) { return flag.starts_with("route="); });
  Json arguments = {{"route", !own ? kOwn : op == Op::kNameOptimizer ? "sharded" : "full"}};
  if (op == Op::kShard) arguments["stacks"] = own ? EncodeStacks({{"", {"fsdp2"}}}) : Json();
  other.blocks["recipes"].clear();
  Lines with = Expand(Name(op), own ? statement.blanks : WithArguments(scene, arguments, other));
  Lines without = Expand(Name(op), own ? WithArguments(scene, arguments, other) : statement.blanks);
  const auto [with_rest, without_rest] = std::ranges::mismatch(with, without);
  Lines lines(with.begin(), with_rest);
  const std::string hook = op == Op::kNameOptimizer ? "save_optimizer" : Label(statement.step);
  lines +=
      Under("if callable(getattr(subject, \"" + hook + "\", None)):", Lines(with_rest, with.end()));
  if (without_rest != without.end()) lines += Under("else:", Lines(without_rest, without.end()));
  return lines;
}

}  // namespace

// A parameter whose value JSON cannot spell, such as a class, is taken from the subject's space.
Names BuildArguments(const Inventory& model, const Json& params) {
  const Json options = model.live.facts().value("options", Json::object());
  Names arguments;
  for (const auto& [name, value] : params.items()) {
    std::string text = PythonLiteral(value);
    const Json spellings = options.value(name, Json::array());
    if (const auto at = std::find(spellings.begin(), spellings.end(), value); at != spellings.end())
      text = fmt::format("option({}, {})", Dump(name), at - spellings.begin());
    arguments.push_back(KeywordArgument(name, text));
  }
  return arguments;
}

Program ProgramOf(const Scene& scene, size_t stage, size_t count) {
  const Steps& all = scene.attempt.plan.stages[stage].steps;
  Steps steps(all.begin(), all.begin() + count);
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].op != Op::kShard) continue;
    Json& stacks = steps[i].arguments["stacks"];
    if (stacks.is_null() && !scene.blanks.Has("subject")) stacks = scene.seen_stacks;
    // It is plainer to fill a model before it is sharded. That trusts the recipe to keep values,
    // and one that does not may undo its own error when it runs again.
    const bool keeps_values = !stacks.is_null() && scene.finding.step != Label(steps[i]);
    if (keeps_values && i + 2 < steps.size() && steps[i + 1].op == Op::kFill)
      std::swap(steps[i], steps[i + 1]);
  }
  Program program;
  Blanks blanks = StageBlanks(scene, stage);
  for (const Step& step : steps) {
    // On one device, each build begins a run of its own.
    if (step.op == Op::kBuild && stage == 0) program.clear();
    Advance(scene, step, blanks);
    program.push_back({step, WithArguments(scene, step.arguments, blanks)});
  }
  return program;
}

Lines WriteStep(const Scene& scene, const Statement& statement) {
  const auto& [step, blanks, after] = statement;
  if (step.op == Op::kKeepObjects && step.arguments.at("keys").empty()) return {};
  // Only a subject's code, or an assertion about values, can depend on what a model holds.
  const bool reads_values = blanks.Has("subject") || scene.finding.kind() == Kind::kValues ||
                            scene.finding.kind() == Kind::kLeak;
  if (step.op == Op::kFill && !reads_values) return {};
  // A subject's own save gives whole tensors, which an assertion about shards cannot follow.
  const bool saves_shards = step.op == Op::kSave && scene.finding.kind() == Kind::kValues &&
                            (blanks.Has("route=sharded") || blanks.Has("route=state_dict"));
  const bool has_hook = step.op == Op::kShard || step.op == Op::kLoad || step.op == Op::kSave ||
                        step.op == Op::kNameOptimizer;
  const bool may_be_edited = blanks.Has("subject") && blanks.Has("sharded") && has_hook &&
                             Label(step) == scene.finding.step && !blanks.Has("route=adapters");
  return may_be_edited && !saves_shards ? EitherWay(scene, statement)
                                        : Expand(Name(step.op), blanks);
}

Lines WriteProgram(const Scene& scene, const Program& program) {
  Lines lines = Expand("setting", program.front().blanks);
  for (const Statement& statement : program) {
    Blanks blanks = statement.blanks;
    blanks.blocks["step"] = WriteStep(scene, statement);
    const bool may_refuse =
        blanks.Has("group") && Label(statement.step) == scene.attempt.plan.may_refuse;
    if (!blanks.Has("is_witness"))
      lines += may_refuse ? Expand("may_refuse", blanks) : blanks.blocks["step"];
    lines += statement.after;
  }
  return Prune(lines, {"mesh", "hybrid", "dp_tp", "pp_dp", "grid", "device", "ctx", "files",
                       "modules", "objects", "trained", "frozen"});
}

}  // namespace shardcheck
