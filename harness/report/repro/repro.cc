#include "harness/report/repro/repro.h"

#include <algorithm>
#include <cctype>

#include "harness/core/base/embedded.h"
#include "harness/core/base/text.h"
#include "harness/protocol/program.h"
#include "harness/report/repro/scene.h"
#include "harness/report/repro/trainer.h"

namespace shardcheck {
namespace {

constexpr std::string_view kPythonFolder = "harness/python/";
constexpr int kLinesMax = 120;
constexpr int kFlakyAttempts = 40;

Lines Comment(const std::string& story) {
  constexpr size_t kStoryLinesMax = 4;
  constexpr size_t kLineBytesMax = 94;
  Lines lines = Split(Printable(ValidUtf8(story)), '\n');
  lines.resize(std::min(lines.size(), kStoryLinesMax));
  for (std::string& line : lines) line = "# " + Abridged(line, kLineBytesMax);
  return lines;
}

// Whether `file`, or a neighbour that it imports, takes more from the package than declarations.
bool UsesHelpers(const fs::path& file, std::set<fs::path>& seen) {
  constexpr size_t kSourceBytesMax = 4 << 20;
  static const Names declarations = Split(
      " from import as shardcheck sc subject Subject Context ints choice changing invariant "
      "tolerance mapping trainer",
      ' ');
  if (!seen.insert(file).second) return false;
  for (std::string line : Split(ReadTail(file, kSourceBytesMax), '\n')) {
    const bool goes_on = line.ends_with('(');
    std::ranges::replace_if(
        line, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; }, ' ');
    const Names words = Split(line, ' ');
    for (const std::string& word : Contains(words, "import") ? words : Names()) {
      // The stand-in's subjects are no dataclasses.
      if (word == "dataclasses") return true;
      if (Contains(words, "shardcheck") && (goes_on || !Contains(declarations, word))) return true;
      std::error_code ignored;
      const fs::path neighbour = file.parent_path() / (word + ".py");
      if (fs::is_regular_file(neighbour, ignored) && UsesHelpers(neighbour, seen)) return true;
    }
  }
  return false;
}

bool NeedsPackage(const ReproContext& context, const Failure& failure) {
  std::set<fs::path> seen;
  if (failure.finding().ordeal) return UsesHelpers(context.subject_file, seen);
  const Scene scene(context, failure);
  return scene.blanks.Has("subject") &&
         (scene.blanks.Has("elsewhere") || UsesHelpers(context.subject_file, seen));
}

// A list of a file's places: from the script's folder, and from the root.
std::string PlaceList(const Names& places) {
  if (places.empty()) return "";
  return fmt::format("[Path(__file__).parent / {}, {}]", Dump(places.front()), Dump(places.back()));
}

void DescribeSubject(const ReproContext& context, Blanks& blanks) {
  std::string prefix;
  int depth = 0;
  std::error_code ignored;
  for (fs::path folder = context.subject_file.parent_path();
       folder.has_filename() && fs::exists(folder / "__init__.py", ignored);
       folder = folder.parent_path(), ++depth) {
    prefix.insert(0, folder.filename().string() + ".");
  }
  Names dtypes;
  for (const DTypeInfo& info : AllDTypes())
    dtypes.push_back(Dump(info.safetensors_name) + ": " + Dump(info.name));
  blanks.Set("in_package", depth > 0);
  blanks.values.insert({{"module_name", Dump(prefix + "subject_file")},
                        {"package_depth", std::to_string(depth)},
                        {"places", PlaceList(context.subject_places)},
                        {"golden", PlaceList(context.golden_places)},
                        {"dtypes", "{" + Join(dtypes, ", ") + "}"},
                        {"subject", "subjects"}});
  // A subject in a class is "Class.name".
  std::string& path = blanks.values["subject"];
  for (const std::string& name : Split(context.subject, '.'))
    path =
        IsIdentifier(name) ? path + "." + name : fmt::format("getattr({}, {})", path, Dump(name));
}

// Sets the flags that decide which helpers the program gets.
void NoteNeeds(const Program& program, Blanks& script) {
  for (const auto& [step, at_step, after] : program) {
    if (at_step.Has("optimizer") || step.op == Op::kNameOptimizer) script.Set("optimizer");
    if (step.op == Op::kFill && at_step.Has("sharded") && !at_step.Has("summons"))
      script.Set("fills_dtensors");
  }
}

// Returns the statements that run the case's earlier cases in a world of `world`, and adds their
// checkpoints to the script's values.
Lines WriteEarlierCases(const ReproContext& context, const Failure& failure, int world,
                        Blanks& script) {
  Lines lines;
  for (size_t i = 0; i < failure.attempt.earlier.size(); ++i) {
    const Case& test_case = failure.smallest.after[i];
    const Failure earlier = {test_case, test_case, failure.attempt.earlier[i]};
    const Attempt& attempt = earlier.attempt;
    if (attempt.sharded().ranks.empty() || IsOfMap(attempt)) continue;
    const Scene scene(context, earlier);
    const std::string name = fmt::format("checkpoint_{}", i + 1);
    (script.blocks["values"] += WriteCheckpoint(scene, script)).push_back(name + " = checkpoint");
    for (size_t stage = 1; stage < attempt.stages.size(); ++stage) {
      if (attempt.plan.stages[stage].world != world) continue;
      const Program program = ProgramOf(scene, stage, attempt.plan.stages[stage].steps.size());
      Blanks blanks = program.front().blanks;
      blanks.values["name"] = name;
      blanks.blocks["body"] = WriteProgram(scene, program);
      blanks.Set("files", attempt.plan.keeps_files && stage + 1 == attempt.stages.size());
      NoteNeeds(program, script);
      lines += Expand("earlier", blanks);
    }
  }
  if (!lines.empty()) lines.insert(lines.begin(), "global checkpoint");
  return lines;
}

// Adds a function for each stage up to the one at fault, and the calls that launch them.
void DescribeStages(const ReproContext& context, const Scene& scene, Blanks& script) {
  const Witness witness = WitnessOf(scene);
  Lines& lines = script.blocks["stages"] = witness.reference;
  Names launches;
  for (size_t i = std::min<size_t>(witness.stage, 1); i <= witness.stage; ++i) {
    const bool last = i == witness.stage;
    const Program program =
        last ? witness.program : ProgramOf(scene, i, scene.attempt.plan.stages[i].steps.size());
    Blanks blanks = program.front().blanks;
    Lines& body = blanks.blocks["body"] =
        WriteEarlierCases(context, scene.failure, scene.attempt.plan.stages[i].world, script);
    body += WriteProgram(scene, program);
    if (last && scene.failure.flaky) {
      if (blanks.Has("peers")) body.emplace_back("dist.barrier()");
      body = Under(fmt::format("for attempt in range({}):  # The fault shows only at times.",
                               kFlakyAttempts),
                   body);
    }
    blanks.Set("expects", last && !witness.reference.empty());
    blanks.Set("package", script.Has("package"));
    lines.emplace_back();
    lines += Expand("stage", blanks);
    const std::string ranks = blanks.Has("fake") ? fmt::format("[{}]", witness.rank)
                                                 : "range(" + blanks.values["world"] + ")";
    launches.push_back(fmt::format("launch({}, {}, folder)", blanks.values["stage"], ranks));
    NoteNeeds(program, script);
  }
  script.values["launches"] = Join(launches, " and ");
}

std::string ShellScript(const ReproContext& context) {
  return fmt::format(R"sh(#!/bin/sh
# Usage: repro.sh [EXECUTABLE]
# Needs only the subject's executable and the case.json beside this script. Exits 1 while the fault
# shows and 0 once it is fixed.
#
{}
here=$(dirname "$0")
program=$here/{}
[ -x "$program" ] || program={}
exec "${{1:-$program}}" {} "$here/case.json"
)sh",
                     Join(Comment(context.story), "\n"), ShellWord(context.subject_places.front()),
                     ShellWord(context.subject_places.back()), kReplayFlag);
}

std::string TrainerScript(const ReproContext& context, const Failure& failure) {
  Blanks blanks = BackendBlanks(context);
  const Inventory& model = *failure.attempt.model;
  Names arguments = BuildArguments(model, failure.smallest.model.params);
  arguments.insert(arguments.begin(), "");
  blanks.values["more_params"] = Join(arguments, ", ");
  blanks.Set("options", !model.live.facts().value("options", Json::object()).empty());
  blanks.blocks["story"] = Comment(context.story);
  DescribeSubject(context, blanks);
  DescribeTrainer(failure, blanks);
  if (failure.finding().kind() == Kind::kHang) blanks.values["seconds"] = "30";
  return LayOut(Prune(Expand("trainer_script", blanks)));
}

}  // namespace

std::string ReproScript(const ReproContext& context, const Failure& failure) {
  if (failure.finding().ordeal) return TrainerScript(context, failure);
  const Scene scene(context, failure);
  Blanks blanks = scene.blanks;
  blanks.Set("package", NeedsPackage(context, failure));
  blanks.Set("options", !scene.model.live.facts().value("options", Json::object()).empty());
  blanks.blocks["story"] = Comment(context.story);
  DescribeSubject(context, blanks);
  if (!blanks.Has("subject")) DescribePlainModel(scene, blanks);
  if (IsOfMap(scene.attempt)) {
    DescribeMapping(scene, blanks);
  } else {
    DescribeStages(context, scene, blanks);
    blanks.blocks["values"] += WriteCheckpoint(scene, blanks);
  }
  Lines lines = Prune(Expand("script", blanks));
  // A long script gives up its docstrings first, and then its blank lines.
  for (const bool drops_blanks : {false, true}) {
    if (std::ranges::count(LayOut(lines), '\n') <= kLinesMax) break;
    std::erase_if(lines, [&](const std::string& line) {
      return line.starts_with("    \"\"\"") || (drops_blanks && line.empty());
    });
  }
  return LayOut(lines);
}

fs::path WriteRepro(const ReproContext& context, const Failure& failure, const fs::path& folder) {
  if (IsCompiled(context.subject_file)) {
    WriteFile(folder / "repro.sh", ShellScript(context));
    std::error_code ignored;
    fs::permissions(folder / "repro.sh", fs::perms::owner_exec, fs::perm_options::add, ignored);
    return folder / "repro.sh";
  }
  if (NeedsPackage(context, failure)) {
    for (const auto& [path, text] : EmbeddedFiles()) {
      if (path.starts_with(kPythonFolder))
        WriteFile(folder / path.substr(kPythonFolder.size()), text);
    }
  }
  WriteFile(folder / "repro.py", ReproScript(context, failure));
  return folder / "repro.py";
}

}  // namespace shardcheck
