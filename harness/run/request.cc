#include "harness/run/request.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "harness/core/base/process.h"
#include "harness/core/base/text.h"
#include "harness/run/named_target.h"

namespace shardcheck {

const char* Name(Command command) {
  constexpr std::array kNames = {"run",    "hunt",    "replay", "golden record", "golden check",
                                 "doctor", "inspect", "diff",   "consolidate",   "bisect",
                                 "merge",  "init",    "call",   "map",           "resume"};
  return kNames.at(static_cast<size_t>(command));
}

std::vector<Target> TargetsOf(const Request& request) {
  std::vector<Target> targets;
  for (const std::string& text : request.targets) {
    const auto [source, subject] = SplitTarget(text);
    const bool named = IsNamedTarget(source, request.targets_folder);
    const fs::path file =
        named ? WriteSubjectFile(source, {request.targets_folder, request.out,
                                          request.trust_remote_code, request.pretrained})
              : fs::path(source);
    ReadFile(file);
    if (IsCompiled(file) && access(file.c_str(), X_OK) != 0) {
      throw BadInput(fmt::format(
          "{} is not a Python file or an executable; a target is file.py or a program with C++ "
          "subjects, with ::name for one of them",
          file.string()));
    }
    if (!targets.empty() && IsCompiled(file) != IsCompiled(targets.front().file)) {
      throw BadInput(
          fmt::format("{} and {} need a run each: a report is about one torch, and a "
                      "program brings its own",
                      targets.front().file.string(), file.string()));
    }
    auto same = std::find_if(targets.begin(), targets.end(), [&](const Target& target) {
      return fs::equivalent(target.file, file);
    });
    const bool is_new = same == targets.end();
    if (is_new) same = targets.insert(same, {file, {}, named});
    if (!subject) {
      same->subjects.clear();
    } else if (is_new || !same->subjects.empty()) {
      if (!Contains(same->subjects, *subject)) same->subjects.push_back(*subject);
    }
  }
  if (request.pretrained && std::none_of(targets.begin(), targets.end(),
                                         [](const Target& target) { return target.named; })) {
    throw BadInput(
        "--pretrained is for hf:NAME; give a subject of your own its weights with weights=");
  }
  return targets;
}

std::vector<int> WorldsOf(const Request& request) {
  if (request.worlds.empty()) return {1, 2, 3, 4};
  const std::set<int> worlds(request.worlds.begin(), request.worlds.end());
  for (const int world : worlds) ParseWorldSize(std::to_string(world));
  if (*worlds.rbegin() > kWorldMax && request.ranks != "fake") {
    throw BadInput(
        fmt::format("'{}' is not a world size from 1 to {}; --ranks fake takes larger ones",
                    *worlds.rbegin(), kWorldMax));
  }
  return {worlds.begin(), worlds.end()};
}

std::vector<const Property*> PropertiesOf(const Request& request) {
  std::vector<const Property*> properties;
  for (const Property& property : AllProperties()) {
    if (request.properties.empty() || std::ranges::count(request.properties, &property) > 0) {
      properties.push_back(&property);
    }
  }
  return properties;
}

std::vector<const Property*> ParseProperties(const std::string& list) {
  std::vector<const Property*> properties;
  for (const std::string& name : ListItems(list)) properties.push_back(&FindProperty(name));
  return properties;
}

std::string ListProperties(const std::vector<const Property*>& properties) {
  Names names;
  for (const Property* property : properties) names.push_back(property->name);
  return Join(names, ",");
}

std::string ChoosePython(const std::string& given) {
  if (!given.empty()) return given;
  std::vector<fs::path> candidates = {OwnExecutable().parent_path() / "python"};
  if (const char* environment = std::getenv("VIRTUAL_ENV"))
    candidates.push_back(fs::path(environment) / "bin/python");
  for (const fs::path& candidate : candidates) {
    if (access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return "python3";
}

void ValidateBackend(const Request& request) {
  if (!request.ranks.empty()) RequireKnown("--ranks", request.ranks, KindsOfRanks());
  if (!request.device.empty()) RequireKnown("--device", request.device, {"cpu", "cuda"});
  if (request.ranks == "fake" &&
      (request.device == "cuda" || request.cluster || !request.golden_dir.empty())) {
    throw BadInput(
        "--ranks fake has no values, so it takes no --device cuda, --cluster or goldens");
  }
  if (request.ranks == "nccl" && request.device == "cpu") {
    throw BadInput("--ranks nccl needs --device cuda");
  }
}

Backend ChooseBackend(const Request& request, const Json& environment) {
  const Requirements& requirements = request.requirements;
  Backend backend{request.ranks, request.device, environment.at("gpus")};
  if (backend.ranks.empty() && requirements.Has("sim")) backend.ranks = "sim";
  if (backend.ranks == "sim" && !environment.contains("sim")) {
    throw BadInput("simulated ranks run only C++ subjects; give --ranks gloo or nccl for Python");
  }
  if (backend.ranks == "fake" && !environment.contains("fake")) {
    throw BadInput("fake ranks run only Python subjects; give --ranks sim for C++");
  }
  if (backend.ranks.empty()) {
    // With one GPU, NCCL allows one rank, which would split nothing.
    const int gpus_min = requirements.Has("nccl") ? 1 : 2;
    const bool nccl = backend.gpus >= gpus_min && environment.at("nccl").get<bool>() &&
                      backend.device != "cpu" && !requirements.Has("gloo") &&
                      !requirements.Has("cpu");
    backend.ranks = nccl ? "nccl" : "gloo";
  }
  if (backend.device.empty()) {
    const bool cuda = backend.ranks == "nccl" || (backend.gpus > 0 && requirements.Has("cuda"));
    backend.device = cuda ? "cuda" : "cpu";
  }
  const std::string torch = "torch " + environment.at("torch").get<std::string>();
  if (backend.device == "cuda" && backend.gpus == 0) {
    throw Unavailable(
        fmt::format("{} on cuda needs a GPU, and {} sees none", backend.ranks, torch));
  }
  if (!environment.at(backend.ranks).get<bool>()) {
    throw Unavailable(environment.value(
        "why_no_" + backend.ranks, fmt::format("{} was built without {}", torch, backend.ranks)));
  }
  return backend;
}

}  // namespace shardcheck
