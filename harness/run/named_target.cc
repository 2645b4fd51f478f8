#include "harness/run/named_target.h"

#include <algorithm>
#include <cctype>

#include "harness/core/base/errors.h"
#include "harness/core/base/json.h"
#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"

namespace shardcheck {
namespace {

constexpr std::string_view kHubPrefix = "hf:";
constexpr std::string_view kVllmPrefix = "vllm:";
constexpr const char* kTargetsFolder = "targets";
constexpr const char* kConfigFile = "config.json";
constexpr size_t kTitleBytesMax = 80;

bool IsDottedName(const std::string& text) {
  const auto is_letter = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c > 127;
  };
  const std::vector<std::string> parts = Split(text, '.');
  return !text.empty() && std::all_of(parts.begin(), parts.end(), [&](const std::string& part) {
    return !part.empty() && std::all_of(part.begin(), part.end(), is_letter);
  });
}

bool IsFactory(const std::string& text) {
  const std::vector<std::string> sides = Split(text, ':');
  return sides.size() == 2 && IsDottedName(sides[0]) && IsDottedName(sides[1]);
}

bool HasConfig(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kConfigFile, ignored);
}

// A folder's absolute path, or else `name`, for transformers to look up.
std::string LocateModel(std::string_view prefix, const std::string& name, const fs::path& start) {
  if (name.empty())
    throw BadInput(fmt::format("{0} needs a model's name, type or folder, as in {0}llama", prefix));
  fs::path path = fs::absolute(start / name).lexically_normal();
  if (path.filename() == kConfigFile || !path.has_filename()) path = path.parent_path();
  if (HasConfig(path)) return path;
  // A name on the hub has one slash at most, in its middle.
  if (name.starts_with('.') || name.starts_with('/') || name.starts_with('~') ||
      name.ends_with('/') || std::count(name.begin(), name.end(), '/') > 1) {
    throw BadInput(
        fmt::format("{}{} is not a folder with a {}; give one that save_pretrained wrote", prefix,
                    name, kConfigFile));
  }
  return name;
}

// JSON's strings are Python's too.
std::string PythonText(const std::string& text) { return Dump(Json(text)); }

}  // namespace

TargetParts SplitTarget(const std::string& text) {
  const size_t separator = text.rfind("::");
  if (separator == std::string::npos) return {text, std::nullopt};
  return {text.substr(0, separator), text.substr(separator + 2)};
}

std::string WithoutModelPrefix(const std::string& text) {
  for (const std::string_view prefix : {kHubPrefix, kVllmPrefix}) {
    if (text.starts_with(prefix)) return text.substr(prefix.size());
  }
  return text;
}

bool IsNamedTarget(const std::string& text, const fs::path& folder) {
  if (WithoutModelPrefix(text) != text || (!text.empty() && HasConfig(folder / text))) return true;
  std::error_code ignored;
  return IsFactory(text) && !fs::exists(folder / text, ignored);
}

fs::path WriteSubjectFile(const std::string& text, const NamedTargetOptions& options) {
  std::string title;
  std::string module;
  std::string call;
  const std::string name = WithoutModelPrefix(text);
  const bool is_vllm = text.starts_with(kVllmPrefix);
  if (is_vllm && options.pretrained) {
    throw BadInput(fmt::format(
        "--pretrained is for hf:NAME; {} traces generated values through a small model", text));
  }
  if (name != text || HasConfig(options.folder / text)) {
    const std::string model = LocateModel(is_vllm ? kVllmPrefix : kHubPrefix, name, options.folder);
    title = fs::path(model).filename();
    module = is_vllm ? "mappings.vllm" : options.pretrained ? "hf.pretrained" : "hf";
    call = fmt::format("{}, {}, trust_remote_code={}", PythonText(model), PythonText(title),
                       options.trust_remote_code ? "True" : "False");
  } else if (options.pretrained) {
    throw BadInput(fmt::format(
        "--pretrained is for hf:NAME, and {} is a factory; write a subject with weights=", text));
  } else {
    title = text.substr(text.find_last_of(":.") + 1);
    module = "factory";
    call = fmt::format("{}, {}, {}", PythonText(text), PythonText(title),
                       PythonText(fs::absolute(options.folder / ".").lexically_normal()));
  }
  const std::string identity =
      fmt::format("{} {} {}{}", fs::proximate(options.folder / ".").string(), text,
                  options.trust_remote_code, options.pretrained ? " pretrained" : "");
  fs::path file = options.out / kTargetsFolder /
                  fmt::format("{}-{:08x}.py", FileName(Abridged(title, kTitleBytesMax)),
                              static_cast<uint32_t>(MixSeed(0, identity)));
  WriteFile(file, fmt::format("# Saved cases and repro scripts need this file. Each run of its "
                              "target writes it again.\n"
                              "from shardcheck.{0} import {1}_subjects\n\n"
                              "globals().update({1}_subjects({2}))\n",
                              module, Join(Split(module, '.'), "_"), call));
  return file;
}

bool AreOfOneNamedTarget(const fs::path& one, const fs::path& other) {
  return one.filename() == other.filename() && one.parent_path().filename() == kTargetsFolder &&
         other.parent_path().filename() == kTargetsFolder;
}

}  // namespace shardcheck
