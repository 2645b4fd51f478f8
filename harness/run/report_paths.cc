#include "harness/checkpoint/formats/listing.h"
#include "harness/checkpoint/formats/name_words.h"
#include "harness/checkpoint/formats/sniff.h"
#include "harness/checkpoint/tools/companions.h"
#include "harness/run/commands.h"
#include "harness/run/named_target.h"
#include "harness/run/suite.h"

namespace shardcheck {
namespace {

// The files and folders that the request names as inputs.
std::vector<fs::path> InputsOf(const Request& request) {
  const CheckpointRequest& checkpoint = request.checkpoint;
  Names inputs = {request.case_file, request.golden_dir, request.known,
                  request.baseline,  request.python,     checkpoint.config};
  inputs.insert(inputs.end(), request.bisect.pythons.begin(), request.bisect.pythons.end());
  Names targets = request.targets;
  targets.insert(targets.end(), {checkpoint.expected, checkpoint.actual});
  for (const std::string& target : request.targets) {
    if (request.command != Command::kRun || !IsSuite(target)) continue;
    try {
      for (const SuiteCheck& check : ReadSuite(target).checks) {
        targets.insert(targets.end(), check.request.targets.begin(), check.request.targets.end());
        inputs.insert(inputs.end(),
                      {check.goldens, check.request.known, check.request.saved_folder});
      }
    } catch (const BadInput&) {
      continue;  // The run says so, in its report.
    }
  }
  for (const std::string& target : targets) {
    inputs.insert(inputs.end(), {target, WithoutModelPrefix(SplitTarget(target).source)});
  }
  std::erase(inputs, "");
  return {inputs.begin(), inputs.end()};
}

// Every form of report has its verdict, or our name, near its start.
bool StartsAsReport(const std::string& start) {
  return start.empty() || start.starts_with("<!doctype html>") ||
         start.find("\"verdict\"") != std::string::npos ||
         start.find("shardcheck ") != std::string::npos;
}

// What an existing file is, if some command would read it. Otherwise empty.
std::string_view KindOfInput(const fs::path& path, const std::string& start) {
  if (path.extension() == ".py") return "Python file";
  if (path.extension() == ".toml") return "TOML file";
  if (start.starts_with("\177ELF") || start.starts_with("#!")) return "program";
  const Container container = Sniff(OpenRange(path));
  if (container == Container::kEmpty) return {};
  if (IsDataFile(path) || (container != Container::kJson && container != Container::kUnknown)) {
    return "checkpoint";
  }
  const auto has = [&](const char* text) { return start.find(text) != std::string::npos; };
  if (container == Container::kJson && has("\"format\"") && !has("\"verdict\"")) {
    return "saved case or golden manifest";
  }
  const std::string name = path.filename();
  const bool is_models = IsCompanionName(name) || name.ends_with(".jinja") ||
                         name.starts_with("latest") || name == "metadata.json" ||
                         NamesTrainerState(path.stem().string());
  return is_models && !StartsAsReport(start) ? "checkpoint file" : "";
}

fs::path Unlinked(const fs::path& path) {
  std::error_code error;
  return fs::weakly_canonical(fs::absolute(path, error) / "", error).parent_path();
}

bool LiesIn(const fs::path& path, const fs::path& folder) {
  // The file itself may be a link out of the folder, as in a hub cache.
  const fs::path inner = Unlinked(fs::absolute(path).parent_path());
  const fs::path outer = Unlinked(folder);
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

void RequireNoInput(const Request& request, const fs::path& report) {
  const auto refuse = [&](std::string_view what) {
    return BadInput(
        fmt::format("a report would replace the {} {}; give the report a path of its own", what,
                    report.string()));
  };
  std::error_code error;
  const std::string name = report.filename();
  if (const fs::path out = request.checkpoint.out; !out.empty()) {
    const bool is_written = IsCompanionName(name) || name.ends_with(".py");
    if (Unlinked(report) == Unlinked(out) || (is_written && LiesIn(report, out))) {
      throw refuse("output");
    }
  }
  // Even a new file of such a name would change how its folder is read.
  if (name.ends_with(".safetensors") || name.ends_with(".index.json") ||
      name.ends_with(".metadata")) {
    throw refuse("checkpoint file");
  }
  if (report.string().starts_with("/dev/std") || !fs::is_regular_file(report, error)) return;
  const FileRange range = OpenRange(report);
  const std::string start = range.Read(0, std::min<int64_t>(range.size, 1024), "its start");
  if (const std::string_view kind = KindOfInput(report, start); !kind.empty()) throw refuse(kind);
  if (request.command == Command::kMerge && start.find("\"shard\"") != std::string::npos) {
    throw refuse("shard's report");
  }
  for (const fs::path& input : InputsOf(request)) {
    if (fs::equivalent(input, report, error) ||
        (fs::is_directory(input, error) && LiesIn(report, input) && !StartsAsReport(start))) {
      throw refuse("input");
    }
  }
}

}  // namespace

void RequireReportPaths(const Request& request) {
  std::set<fs::path> seen;
  const Outputs& outputs = request.outputs;
  for (const std::string& path : {outputs.json, outputs.junit, outputs.html, outputs.markdown}) {
    if (path.empty()) continue;
    RequireWritable(path);
    RequireNoInput(request, path);
    if (!seen.insert(fs::absolute(path).lexically_normal()).second && !path.starts_with("/dev/")) {
      throw BadInput(fmt::format("two reports would both be written to {}", path));
    }
  }
}

}  // namespace shardcheck
