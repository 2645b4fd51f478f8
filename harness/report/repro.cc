#include "harness/report/repro.h"

#include <openssl/evp.h>

#include "harness/base/embedded.h"
#include "harness/base/text.h"
#include "harness/protocol/program.h"
#include "harness/tensor/values.h"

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
  std::string blob;
  const Json entries = EncodeState(state, blob);
  const bool embed = must_embed || blob.size() <= kEmbeddedBytesMax;
  return {{"entries", entries}, {"base64", embed ? Json(Base64(blob)) : Json()}};
}

// Appends a module of ours to `script`, after the modules that it imports from.
void PasteModule(const std::string& name, std::set<std::string>& pasted, std::string& script) {
  if (!pasted.insert(name).second) return;
  constexpr std::string_view kOwnImport = "from .";
  std::string body = fmt::format("\n\n# ---- shardcheck/{}.py ----\n", name);
  bool in_import = false;
  for (const std::string& line :
       Split(EmbeddedFiles().at(fmt::format("harness/python/shardcheck/{}.py", name)), '\n')) {
    if (line.starts_with(kOwnImport)) {
      PasteModule(Split(line.substr(kOwnImport.size()), ' ').front(), pasted, script);
      in_import = line.ends_with('(');
    } else if (in_import) {
      in_import = line != ")";
    } else if (!line.starts_with("from __future__")) {
      body += line + "\n";
    }
  }
  script += body;
}

Json DescribeForScript(const SavedCase& saved, const Failure& failure, const fs::path& folder) {
  const Case& test_case = failure.smallest;
  const Plan& plan = failure.attempt.plan;
  Json tolerances = Json::object();
  for (const auto& [key, tolerance] : failure.attempt.tolerances) {
    tolerances[key] = {tolerance.rtol, tolerance.atol};
  }
  const bool golden = failure.golden != nullptr;
  return {{"subject", saved.subject},
          {"file", PlacesOf(saved.subject_file, folder)},
          {"kind", saved.kind},
          {"world", test_case.world},
          {"ranks", saved.ranks},
          {"device", saved.device},
          {"single_device", EncodeSteps(plan.reference)},
          {"sharded", EncodeSteps(plan.sharded)},
          {"result", FindProperty(test_case.property).result},
          {"meta", test_case.meta},
          {"whole", SavesWhole(test_case.route)},
          {"poison", kReferencePoison},
          {"hash_seeds", HashSeeds(test_case.world)},
          {"attempts", failure.flaky ? kFlakyAttempts : 1},
          {"timeout", failure.finding().kind == Kind::kHang ? kHangSeconds : kOtherSeconds},
          {"tolerances", tolerances},
          {"checkpoint", PackTensors(plan.source, golden)},
          {"golden", golden ? PackTensors(failure.golden->expected, true) : Json()}};
}

std::string StoryAsComment(const SavedCase& saved, const Failure& failure) {
  const std::string story =
      fmt::format("{}, {}: {}\n{}\n{}", saved.subject, failure.smallest.property,
                  Headline(failure.kind()), DescribeCase(failure.smallest), MessageOf(failure));
  std::string comment;
  // Through JSON and back, to replace bytes that are not UTF-8.
  for (const std::string& line :
       Split(Printable(Json::parse(Dump(story)).get<std::string>()), '\n')) {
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
    std::string literal = PythonLiteral(value);
    if (key == "single_device" || key == "sharded") {
      literal = "[\n";
      for (const Json& step : value) literal += "        " + PythonLiteral(step) + ",\n";
      literal += "    ]";
    }
    script += fmt::format("    \"{}\": {},\n", key, literal);
  }
  script +=
      "}\n\n# The rest is the same in every repro script. Step NAME is the function step_NAME.";
  std::set<std::string> pasted;
  PasteModule("repro", pasted, script);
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
