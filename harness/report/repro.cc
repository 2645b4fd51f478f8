#include "harness/report/repro.h"

#include <openssl/evp.h>

#include "harness/core/base/embedded.h"
#include "harness/core/base/text.h"
#include "harness/core/tensor/values.h"
#include "harness/protocol/program.h"
#include "harness/report/paste.h"
#include "properties/plan/checks.h"

namespace shardcheck {
namespace {

constexpr size_t kEmbeddedBytesMax = 4 << 20;
constexpr int kFlakyAttempts = 40;
// A proved deadlock never ends, so its script need not be as patient as others.
constexpr int kHangSeconds = 15;
constexpr int kOtherSeconds = 120;

std::string Base64(const std::string& bytes) {
  std::string text(4 * ((bytes.size() + 2) / 3) + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

Json PackTensors(const State& state, bool must_embed) {
  size_t bytes = 0;
  for (const NamedTensor& entry : state)
    bytes += entry.same_as.empty() ? entry.tensor.size_bytes() : 0;
  const bool embed = must_embed || bytes <= kEmbeddedBytesMax;
  std::string blob;
  Json entries = EncodeState(state, blob, !embed);
  for (Json& entry : entries) entry.erase("file");
  return {{"entries", entries}, {"base64", embed ? Json(Base64(blob)) : Json()}};
}

// Appends the modules that a subject's file takes names from, as in "from shardcheck.hf import".
void PasteImportsOf(const fs::path& file, std::set<std::string>& pasted, std::string& script) {
  constexpr std::string_view kImport = "from shardcheck.";
  for (const std::string& line : Split(ReadTail(file, kEmbeddedBytesMax), '\n')) {
    if (!line.starts_with(kImport)) continue;
    const std::string name = Split(line.substr(kImport.size()), ' ').front();
    if (!EmbeddedFiles().contains(fmt::format("harness/python/shardcheck/{}.py", name))) continue;
    PasteModule(name, pasted, script);
    script += fmt::format("sys.modules[\"shardcheck.{}\"] = sys.modules[__name__]\n", name);
  }
}

Json CheckForScript(const Check& check, const Tolerances& allowed) {
  constexpr std::array kForms = {"ranks", "ranks", "unchanged", "files", "ranks"};
  Json tolerances = Json::object();
  for (const auto& [key, tolerance] : allowed) {
    if (!tolerance.exact()) tolerances[key] = {tolerance.rtol, tolerance.atol};
  }
  return {
      {"form", check.actual.stage == kReferenceStage ? "two runs"
                                                     : kForms.at(static_cast<size_t>(check.form))},
      {"report", check.actual.report},
      {"expected", check.expected.report},
      {"before", check.before},
      {"live", check.live},
      {"whole", check.whole},
      {"objects", check.objects},
      {"premise", check.premise},
      {"tolerances", tolerances}};
}

// The worlds in order. What follows the fault is left out, so that another cannot stand in for it.
Json EncodeWorlds(const Attempt& attempt) {
  const Plan& plan = attempt.plan;
  Json worlds = Json::array();
  for (size_t i = 1; i < attempt.stages.size(); ++i) {
    Steps steps = plan.stages[i].steps;
    if (attempt.failed_check) {
      const auto [stage, last] = plan.Locate(plan.checks[*attempt.failed_check].actual);
      if (stage == i) steps.resize(last + 1);
    }
    if (plan.keeps_files) steps.erase(steps.begin());
    worlds.push_back({{"size", plan.stages[i].world}, {"steps", EncodeSteps(steps)}});
  }
  return worlds;
}

Json DescribeForScript(const SavedCase& saved, const Failure& failure, const fs::path& folder) {
  const Case& test_case = failure.smallest;
  const Attempt& attempt = failure.attempt;
  const Plan& plan = attempt.plan;
  Json checks = Json::array();
  if (attempt.failed_check)
    checks.push_back(CheckForScript(plan.checks[*attempt.failed_check], attempt.tolerances));
  const bool golden = failure.golden != nullptr;
  // The hunt's model travels with its scripts.
  const bool generated = HoldsGeneratedModels(saved.subject_file);
  const Steps& first = plan.stages.front().steps;
  const Steps reference(first.begin() + (plan.keeps_files ? 1 : 0), first.end());
  return {{"subject", saved.subject},
          {"file", PlacesOf(saved.subject_file, folder)},
          {"kind", saved.kind},
          {"ranks", saved.ranks},
          {"fake_ranks", saved.ranks == "fake" ? Json(FakeRanks(test_case.world)) : Json()},
          {"device", saved.device},
          {"single_device", EncodeSteps(reference)},
          {"worlds", EncodeWorlds(attempt)},
          {"checks", checks},
          {"refusable", plan.refusable},
          {"expects_refusal", plan.expects_refusal || saved.kind == Name(Kind::kAccepted)},
          {"may_refuse", plan.may_refuse},
          {"result", FindProperty(test_case.property).result},
          {"meta", test_case.meta},
          {"poison", kReferencePoison},
          {"hash_seeds", HashSeeds(kHashSeeds)},
          {"attempts", failure.flaky ? kFlakyAttempts : 1},
          {"timeout", failure.finding().kind() == Kind::kHang ? kHangSeconds : kOtherSeconds},
          {"checkpoint", PackTensors(plan.source, golden)},
          {"golden", golden ? PackTensors(failure.golden->expected, true) : Json()},
          {"source", generated ? Json(EmbeddedFiles().at(kGeneratedModels)) : Json()}};
}

// Lists get a line for each item.
std::string FieldLiteral(const std::string& key, const Json& value, const std::string& indent) {
  std::string literal;
  if (key == "source" && value.is_string()) {
    for (const std::string& line : Split(value.get<std::string>(), '\n'))
      literal += indent + "    " + Dump(line + "\n") + "\n";
    return "(\n" + literal + indent + ")";
  }
  if (!Contains({"single_device", "worlds", "steps", "checks"}, key)) return PythonLiteral(value);
  for (const Json& item : value) {
    literal += indent + "    ";
    literal += key != "worlds"
                   ? PythonLiteral(item)
                   : fmt::format(R"({{"size": {}, "steps": {}}})", Dump(item.at("size")),
                                 FieldLiteral("steps", item.at("steps"), indent + "    "));
    literal += ",\n";
  }
  return "[\n" + literal + indent + "]";
}

std::string StoryAsComment(const SavedCase& saved, const Failure& failure) {
  const std::string story =
      fmt::format("{}, {}: {}\n{}\n{}", saved.subject, failure.smallest.property,
                  Headline(failure.kind()), DescribeCase(failure.smallest), MessageOf(failure));
  std::string comment;
  for (const std::string& line : Split(Printable(ValidUtf8(story)), '\n')) {
    comment += "# " + line + "\n";
  }
  return comment;
}

}  // namespace

std::string PythonLiteral(const Json& value) {
  if (value.is_null() || value.is_boolean()) return DescribeValue(value);
  if (value.is_primitive()) return Dump(value);
  std::vector<std::string> items;
  for (const auto& item : value.items()) {
    items.push_back((value.is_object() ? Dump(item.key()) + ": " : "") +
                    PythonLiteral(item.value()));
  }
  return value.is_object() ? "{" + Join(items, ", ") + "}" : "[" + Join(items, ", ") + "]";
}

std::string ReproScript(const SavedCase& saved, const Failure& failure, const fs::path& folder) {
  std::string script = R"(# -*- coding: utf-8 -*-
# Usage: python repro.py [SUBJECT_FILE]
# Needs only torch and the subject's file. Exits 1 while the fault shows and 0 once it is fixed.
#
)";
  script += StoryAsComment(saved, failure) + "from __future__ import annotations\n\nCASE = {\n";
  const Json fields = DescribeForScript(saved, failure, folder);
  for (const auto& [key, value] : fields.items()) {
    script += fmt::format("    \"{}\": {},\n", key, FieldLiteral(key, value, "    "));
  }
  script += "}\n\n# The rest is the same in every repro script. STEPS gives each step's function.";
  std::set<std::string> pasted;
  PasteModule("repro", pasted, script);
  PasteImportsOf(saved.subject_file, pasted, script);
  return script + "\nif __name__ == \"__main__\":\n    sys.exit(reproduce(CASE))\n";
}

std::string ReproShellScript(const SavedCase& saved, const Failure& failure,
                             const fs::path& folder) {
  const Names places = PlacesOf(saved.subject_file, folder);
  return fmt::format(R"sh(#!/bin/sh
# Usage: repro.sh [EXECUTABLE]
# Needs only the subject's executable and the case.json beside this script. Exits 1 while the fault
# shows and 0 once it is fixed.
#
{}here=$(dirname "$0")
program=$here/{}
[ -x "$program" ] || program={}
exec "${{1:-$program}}" {} "$here/case.json"
)sh",
                     StoryAsComment(saved, failure), ShellWord(places.front()),
                     ShellWord(places.back()), kReplayFlag);
}

}  // namespace shardcheck
